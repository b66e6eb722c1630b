import { ask } from "./api.js";
import { drawFiles, drawNotes } from "./diff.js";
import { byId, confirmed, counted, notify, setText, short } from "./dom.js";

/** @typedef {import("./api.js").Session} Session */

/**
 * @param {Session} session
 * @param {number} [call] without it, the whole session
 */
export async function undo(session, call) {
  const what = call ? `what call ${call} changed` : `all that session ${session.name} changed`;
  if (await confirmed(`Undo ${what}? The undo is recorded, and can itself be undone.`, "Undo")) {
    await ask("undo", { session, call }).then(notify, notify);
  }
}

/**
 * @param {Session} session
 * @param {number} patches how many the person has been shown
 */
async function apply(session, patches) {
  if (await confirmed(`Make the changes of session ${session.name} in ${short(session.workspace)}? They land whole or not at all.`, "Apply")) {
    await ask("apply", { session, patches }).then(notify, notify);
  }
}

let drawn = "";

/**
 * @param {Session} session
 * @param {AbortSignal} signal
 */
export async function showChanges(session, signal) {
  const changes = await ask("changes", { session }, signal);
  const undoAll = byId("undo-all", HTMLButtonElement);
  undoAll.disabled = !changes.diff && !changes.notes;
  undoAll.onclick = () => undo(session);
  const applyAll = byId("apply", HTMLButtonElement);
  applyAll.hidden = session.mode !== "staged";
  applyAll.disabled = changes.patches === 0;
  applyAll.onclick = () => apply(session, changes.patches);
  if (drawn === (drawn = JSON.stringify(changes))) return;
  const files = drawFiles(changes.diff);
  byId("diff", HTMLElement).replaceChildren(...drawNotes(changes), ...files);
  setText("changes-count", files.length ? `This session changed ${counted(files.length, "file")}.` : "This session has no changes in force.");
}
