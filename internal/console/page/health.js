import { ask } from "./api.js";
import { byId, keyedList, make, short } from "./dom.js";

/** @typedef {import("./api.js").Replies["health"][number]} Finding */

const showFindings = keyedList(byId("health", HTMLElement), (/** @type {Finding} */ finding) => JSON.stringify(finding), (finding) =>
  make("div", "finding", make("span", finding.ok ? "good" : "bad", finding.ok ? "ok" : "fault"), make("span", "", finding.topic), make("span", "", short(finding.detail))));

/**
 * @param {import("./api.js").Session} session
 * @param {AbortSignal} signal
 */
export async function showHealth(session, signal) {
  showFindings(await ask("health", { session }, signal));
}
