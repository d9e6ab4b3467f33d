// The REST API. The token is kept in sessionStorage: a cookie would also be sent to every other
// port of this host, where other users' programs listen.

const TOKEN = "ridge-token";

export const session = {
  get token() { return sessionStorage.getItem(TOKEN); },
  start(token) { sessionStorage.setItem(TOKEN, token); },
  end() {
    sessionStorage.removeItem(TOKEN);
    dispatchEvent(new Event("logout"));
  },
};

export class Refusal extends Error {}

export async function send(method, path, { query = {}, body, signal } = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) =>
    [value].flat().filter((item) => item != null && item !== "").map((item) => [key, item]));
  const headers = { "Content-Type": "application/json" };
  if (session.token) headers.Authorization = `Bearer ${session.token}`;
  const response = await fetch(`api/v1${path}?${new URLSearchParams(pairs)}`, {
    method, headers, signal, body: body && JSON.stringify(body), cache: "no-store",
  });
  if (response.ok) return response;
  if (response.status === 401 && session.token) session.end();
  const { detail } = await response.json().catch(() => ({}));
  throw detail ? new Refusal(detail) : new Error(`status ${response.status}`);
}

export const get = async (path, query) => (await send("GET", path, { query })).json();
export const post = async (path, body) => (await send("POST", path, { body })).json();

export function explain(error) {
  return error instanceof Refusal ? error.message : "The manager does not answer. Trying again.";
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export async function* blocks(response) {
  const reader = response.body.getReader();
  for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
}

// EventSource cannot send a token, so the stream is read here. It resumes after the last entry.
export async function followEvents(after, signal, onEntry) {
  while (!signal.aborted) {
    try {
      const decoder = new TextDecoder();
      let rest = "";
      for await (const block of blocks(await send("GET", "/events", { query: { after }, signal }))) {
        const lines = (rest + decoder.decode(block, { stream: true })).split("\n");
        rest = lines.pop();
        for (const line of lines.filter((line) => line.startsWith("data:"))) {
          const entry = JSON.parse(line.slice("data:".length));
          after = entry.id;
          onEntry(entry);
        }
      }
    } catch {
      // The page's own refresh tells the user when the manager is away.
    }
    await pause(1000);
  }
}
