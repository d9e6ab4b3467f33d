// Every job, a page at a time. The filters are in the address, so a view can be shared.

import { get } from "./api.js";
import { badge, card, choice, el, empty, table, update } from "./dom.js";
import { ENDED, PLACED, QUEUES, WAITING, clock, duration, label, resources, whereOrWhy } from "./format.js";

const PAGE = 50;
const HEADINGS = ["Job", "State", "~User", "Queue", "~Resources", ">Run time", "~Submitted", "~Where or why"];

export function jobsPage({ query }) {
  const go = (pairs) => `#/jobs?${new URLSearchParams(Object.entries(pairs).filter(([, value]) => value))}`;
  const controls = [
    choice("queue", [["", "Any queue"], ...QUEUES.map((name) => [name])]),
    choice("state", [["", "Any state"], ...[...WAITING, ...PLACED, ...ENDED].map((name) => [name])]),
    el("input", { name: "user", placeholder: "User" }),
    el("input", { name: "name", placeholder: "Name" }),
  ];
  for (const control of controls) {
    control.value = query.get(control.name) ?? "";
    control.ariaLabel = control.name;
    control.onchange = () => { location.hash = go({ ...filters(), after: null }); };
  }
  const filters = () => ({
    parent: query.get("parent"),
    ...Object.fromEntries(controls.map(({ name, value }) => [name, value.trim()])),
  });
  const applied = filters();
  const found = el("div");
  async function refresh() {
    const page = await get("/jobs", { ...applied, after: query.get("after"), newest_first: true, limit: PAGE });
    update(found,
      page.jobs.length ? table(HEADINGS, page.jobs.map(jobRow)) : empty("No such jobs."),
      page.next != null && el("a.more", { href: go({ ...applied, after: page.next }) }, "Older jobs"));
  }
  const title = applied.parent ? `Tasks of job ${applied.parent}` : "Jobs";
  return { content: card(title, el("span.filters", controls), found), refresh };
}

function jobRow(job) {
  return [
    el("a.name", { href: `#/jobs/${job.id}` }, el("span.id", label(job)), job.name),
    badge(job.state),
    job.user,
    job.queue,
    resources(job),
    job.started_at && duration(job.run_time_s),
    clock(job.submitted_at),
    el("span.aside.wraps", whereOrWhy(job)),
  ];
}
