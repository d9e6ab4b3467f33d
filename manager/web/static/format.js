// Durations, sizes and jobs, spelt as the command line spells them.

export const QUEUES = ["interactive", "normal", "longtime"];
export const WAITING = ["pending", "held"];
export const PLACED = ["starting", "running", "suspended", "stopping"];
export const ENDED = ["completed", "failed", "cancelled", "timeout", "preempted"];

export const count = (number) => Math.round(number).toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);

export function duration(seconds) {
  const whole = Math.round(Math.abs(seconds));
  const parts = [[whole / 86400, "d"], [whole / 3600 % 24, "h"], [whole / 60 % 60, "m"], [whole % 60, "s"]]
    .map(([amount, unit]) => [Math.floor(amount), unit]);
  const first = parts.findIndex(([amount]) => amount);
  if (first < 0) return "0s";
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount);
  return (seconds < 0 ? "-" : "") + shown.map((part) => part.join("")).join(" ");
}

export function memory(mib) {
  const [size, unit] = [[2 ** 20, "T"], [2 ** 10, "G"]].find(([size]) => mib >= size) ?? [1, "M"];
  return `${Number((mib / size).toFixed(unit === "M" ? 0 : 1))}${unit}`;
}

export function clock(moment) {
  if (!moment) return null;
  const date = new Date(moment);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? { second: "2-digit" } : { month: "short", day: "numeric" };
  return date.toLocaleString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...day });
}

export function fromNow(moment) {
  const seconds = (Date.parse(moment) - Date.now()) / 1000;
  return seconds < 1 ? "any moment" : `in ${duration(seconds)}`;
}

export const label = (job) => job.task_id == null ? `${job.id}` : `${job.parent_id}_${job.task_id}`;

export function resources(job) {
  const parts = [plural(job.cpus, "core"), job.memory_mib && memory(job.memory_mib), job.gpus && plural(job.gpus, "GPU")];
  return (job.nodes > 1 ? `${job.nodes} × ` : "") + parts.filter(Boolean).join(", ");
}

export function whereOrWhy(job) {
  if (job.tasks && !WAITING.includes(job.state)) {
    const counts = Object.entries(job.tasks.counts).filter(([, number]) => number);
    return counts.map(([state, number]) => `${count(number)} ${state}`).join(", ");
  }
  return job.state === "running" ? job.hosts.join(", ") : job.reason;
}
