import { follow } from "./api.js";
import { showApprovals } from "./approvals.js";
import { showChanges } from "./changes.js";
import { byId, counted, keyedList, make, notify, setHome, setText, short, step } from "./dom.js";
import { startExplain } from "./explain.js";
import { showHealth } from "./health.js";
import { showTimeline } from "./timeline.js";

/** @typedef {import("./api.js").Session} Session */

/** @type {Record<string, (session: Session, signal: AbortSignal, reload: () => void) => Promise<void>>} */
const views = { timeline: showTimeline, changes: showChanges, health: showHealth, explain: async () => {} };
const viewButtons = [...byId("views", HTMLElement).querySelectorAll("button")];
const healthMilliseconds = 2000;

/** @type {Session[]} in the order of the list */
let sessions = [];
let selectedId = sessionStorage.getItem("session");
let view = "timeline";
let ownWorkspace = "";

const selected = () => sessions.find((session) => session.id === selectedId);

/** @type {AbortController | undefined} */
let loading;
let outdated = false;

/** Draws the view anew, in place of whatever is being loaded. */
async function reload() {
  loading?.abort();
  const session = selected();
  for (const button of viewButtons) {
    button.ariaPressed = String(button.dataset.view === view);
    byId(button.dataset.view ?? "", HTMLElement).hidden = button.dataset.view !== view || (!session && view !== "explain");
  }
  if (!session) return;
  const mine = (loading = new AbortController());
  outdated = false;
  await views[view](session, mine.signal, reload).catch(notify);
  if (loading !== mine) return;
  loading = undefined;
  if (outdated) reload();
}

/** Is reload for news, which must not starve a slow search by starting it again and again. */
function refresh() {
  if (loading) outdated = true;
  else reload();
}

/** @param {Session | string} entry a session, or a workspace as a heading */
function drawEntry(entry) {
  if (typeof entry === "string") return make("h3", "", short(entry));
  const button = make("button", "", make("span", entry.active ? "dot active" : "dot"), make("span", "name", entry.name), make("span", "quiet", entry.agent));
  button.dataset.id = entry.id;
  button.title = entry.active ? "active" : "ended";
  button.onclick = () => select(entry);
  return button;
}

const showEntries = keyedList(byId("sessions", HTMLElement), (entry) => (typeof entry === "string" ? entry : `${entry.id} ${entry.active} ${entry.agent}`), drawEntry);

function drawSessions() {
  const entries = sessions.flatMap((session, i) => (session.workspace === sessions[i - 1]?.workspace ? [session] : [session.workspace, session]));
  for (const element of showEntries(entries)) element.ariaCurrent = String(element.dataset.id === selectedId);
  const session = selected();
  setText("session-name", session?.name ?? "No session yet");
  if (session) {
    const state = session.active ? "active" : `ended ${new Date(session.used ?? session.created).toLocaleString()}`;
    setText("session-facts", [short(session.workspace), `${session.agent} agent`, session.mode, state].join(" · "));
  }
}

/** @param {Session | undefined} session */
function select(session) {
  if (!session) return;
  sessionStorage.setItem("session", (selectedId = session.id));
  drawSessions();
  reload();
}

/** @param {Session[]} listed */
function takeSessions(listed) {
  const before = selected();
  const workspaces = [...new Set([ownWorkspace, ...listed.map((session) => session.workspace)])];
  sessions = workspaces.flatMap((workspace) => listed.filter((session) => session.workspace === workspace));
  const now = selected();
  drawSessions();
  if (!now) {
    const own = sessions.filter((session) => session.workspace === ownWorkspace);
    const used = (/** @type {Session} */ session) => Date.parse(session.used ?? session.created);
    select((own.length ? own : sessions).toSorted((a, b) => used(b) - used(a))[0]);
  } else if (now.size !== before?.size || now.active !== before.active) {
    refresh();
  }
}

/** @param {import("./api.js").Update} update */
function take(update) {
  if (update.hello) {
    setHome(update.hello.home);
    ownWorkspace = update.hello.workspace;
    document.body.classList.toggle("looks-only", !update.hello.may_act);
    byId("looks-only", HTMLElement).hidden = update.hello.may_act;
    byId("tools", HTMLElement).replaceChildren(...update.hello.tools.map((name) => new Option(name)));
  }
  if (update.approvals) showApprovals(update.approvals);
  if (update.sessions) takeSessions(update.sessions);
  if (update.unlisted !== undefined) setText("unlisted", update.unlisted ? `and ${counted(update.unlisted, "older session")}` : "");
  if (update.fault !== undefined) setText("fault", update.fault);
}

/** @param {string} name */
function showView(name) {
  view = name;
  reload();
  if (name === "explain") byId("explain-arguments", HTMLElement).focus();
}

const selectNext = (/** @type {number} */ by) => select(sessions.at((sessions.findIndex((session) => session.id === selectedId) + by) % sessions.length));

/** @type {Record<string, () => void>} */
const keys = {
  a: () => step(".approval", 1),
  j: () => step("#rows details > summary", 1),
  k: () => step("#rows details > summary", -1),
  "]": () => selectNext(1),
  "[": () => selectNext(-1),
  "/": () => {
    showView("timeline");
    byId("search", HTMLElement).focus();
  },
};
viewButtons.forEach((button, i) => (keys[i + 1] = button.onclick = () => showView(button.dataset.view ?? "")));

addEventListener("keydown", (event) => {
  const { target } = event;
  if (target instanceof HTMLElement && target.closest("input, textarea, select, dialog")) {
    if (event.key === "Escape" && !target.closest("dialog")) target.blur();
  } else if (Object.hasOwn(keys, event.key) && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    keys[event.key]();
  }
});

startExplain(selected);
reload();
const healthTimer = setInterval(() => view === "health" && !document.hidden && refresh(), healthMilliseconds);
const refusal = await follow(take).catch((error) => (error instanceof TypeError ? undefined : error.message)); // fetch's word for a lost connection
clearInterval(healthTimer);
showApprovals([]);
setText("fault", refusal ?? "The console has stopped. Run `mcp-runtime console` again, and open the address that it prints.");
