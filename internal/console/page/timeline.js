import { ask } from "./api.js";
import { undo } from "./changes.js";
import { drawFiles, drawNotes, plainBlock } from "./diff.js";
import { arrange, byId, counted, keyedList, make, notify, short } from "./dom.js";

/**
 * @typedef {import("./api.js").Session} Session
 * @typedef {import("./api.js").Row} Row
 * @typedef {import("./api.js").Cursor} Cursor
 */

/**
 * @param {Row} row
 * @param {Session} session
 * @returns {[className: string, text: string]}
 */
function outcomeOf(row, session) {
  if (row.kind === "start") return ["quiet", session.active ? "running" : "not finished"];
  if (row.decision === "deny") return ["deny", "denied"];
  if (row.decision === "ask") return ["ask", "asked"];
  if (row.timed_out) return ["bad", "timed out"];
  if (row.signal) return ["bad", row.signal];
  if (row.exit_code) return ["bad", `exit ${row.exit_code}`];
  if (row.is_error) return ["bad", "failed"];
  return ["good", row.kind === "sandbox" ? "" : row.approval ? "approved, ok" : "ok"];
}

/** @param {number | undefined} milliseconds */
function duration(milliseconds) {
  if (milliseconds === undefined) return "";
  return milliseconds < 1000 ? `${Math.ceil(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

/**
 * A lone command is shown as it was typed.
 * @param {string} json
 */
function readable(json) {
  return json.startsWith('{"command":"') && /^\{"command":"(?:[^"\\]|\\.)*"\}$/.test(json) ? `$ ${JSON.parse(json).command}` : json;
}

/**
 * @param {Row} row
 * @param {Session} session
 */
async function drawDetail(row, session) {
  const { record, arguments: given, changes } = await ask("record", { session, end: row.end });
  const undoButton = make("button", "acts", "Undo this call");
  undoButton.onclick = () => undo(session, row.call);
  return make("div", "detail",
    make("p", "quiet", new Date(record.time).toLocaleString(), record.rule ? ` · ${record.rule} (${short(record.source ?? "built-in")})` : ""),
    ["", "null", "{}"].includes(given) ? "" : plainBlock(readable(given)),
    record.text || record.reason ? plainBlock(record.text || record.reason || "") : "",
    ...(record.artifacts ?? []).map((a) => make("p", "quiet", `artifact ${a.hash.slice(0, 12)}: ${a.name}, ${counted(a.size, "byte")}`)),
    changes.diff && make("div", "", ...drawFiles(changes.diff)),
    ...drawNotes(changes),
    record.patches && row.call ? undoButton : "");
}

/** @param {{row: Row, session: Session}} item */
function drawRow({ row, session }) {
  const files = Math.max(0, ...(row.patches ?? []).map((patch) => (patch.incidental ? 0 : patch.files)));
  const details = make("details", "", make("summary", "",
    make("span", "quiet", row.call ? `#${row.call}` : ""),
    make("span", "quiet", new Date(row.time).toTimeString().slice(0, 8)),
    make("span", row.tool ? "tool" : "tool quiet", row.tool ?? row.kind),
    make("code", row.tool ? "summary" : "summary quiet", row.summary ?? row.text ?? ""),
    make("span", "files", files ? counted(files, "file") : ""),
    make("span", ...outcomeOf(row, session)),
    make("span", "quiet", duration(row.duration_ms))));
  details.addEventListener("toggle", () => drawDetail(row, session).then((detail) => details.append(detail), notify), { once: true });
  return details;
}

const rows = byId("rows", HTMLElement);
const search = byId("search", HTMLInputElement);
const only = byId("only", HTMLSelectElement);
const older = byId("older", HTMLButtonElement);
const newer = byId("newer", HTMLButtonElement);
const showRows = keyedList(rows, ({ row, session }) => `${session.id} ${row.end} ${row.kind === "start" && session.active}`, drawRow);

/** @type {Cursor[]} where each page after the first starts, down to the one that is shown */
let trail = [];
let trailOf = "";

/**
 * @param {Session} session
 * @param {AbortSignal} signal
 * @param {() => void} reload
 */
export async function showTimeline(session, signal, reload) {
  if (trailOf !== session.id) [trail, trailOf] = [[], session.id];
  const turnTo = (/** @type {Cursor[]} */ next) => {
    trail = next;
    reload();
  };
  search.oninput = only.onchange = () => turnTo([]);
  const from = trail;
  const page = await ask("timeline", { session, from: from.at(-1), only: only.value, search: search.value }, signal);
  showRows(page.rows.map((row) => ({ row, session })));
  if (page.rows.length === 0) arrange(rows, [make("p", "empty", search.value || only.value ? "No record matches." : "No calls yet.")]);
  older.disabled = !page.older;
  newer.disabled = from.length === 0;
  older.onclick = () => page.older && turnTo([...from, page.older]);
  newer.onclick = () => turnTo(from.slice(0, -1));
}
