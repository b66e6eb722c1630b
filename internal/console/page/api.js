/**
 * @typedef {{id: string, name: string, caller: string, workspace: string, agent: string, mode: string,
 *   created: string, used?: string, active: boolean, size: number}} Session
 * @typedef {{id: string, session: string, workspace: string, details: string, choices?: {kind: string, label: string}[]}} Approval
 * @typedef {{kind: string, time: string, call?: number, tool?: string, summary?: string, text?: string,
 *   decision?: string, rule?: string, source?: string, reason?: string, approval?: string,
 *   is_error?: boolean, exit_code?: number, signal?: string, timed_out?: boolean, duration_ms?: number,
 *   patches?: {files: number, incidental?: boolean}[], artifacts?: {name: string, hash: string, size: number}[]}} HistoryRecord
 * @typedef {HistoryRecord & {end: number}} Row
 * @typedef {{before: number, ended: number[] | null}} Cursor
 * @typedef {{diff: string, notes?: string[], patches: number}} ChangeSet
 * @typedef {{action: string, rule: string, source: string, reason?: string}} Verdict
 * @typedef {{
 *   answer: {}, undo: string, apply: string, changes: ChangeSet,
 *   timeline: {rows: Row[], older: Cursor | null},
 *   record: {record: HistoryRecord, arguments: string, changes: ChangeSet},
 *   health: {topic: string, ok: boolean, detail: string}[],
 *   explain: Verdict & {parts?: (Verdict & {permission?: string, subject: string})[]},
 * }} Replies
 * @typedef {{hello?: {may_act: boolean, workspace: string, home: string, tools: string[]},
 *   approvals?: Approval[], sessions?: Session[], unlisted?: number, fault?: string}} Update
 */

// The token leaves the address bar at once, and lasts for this tab and this port only.
if (location.hash) {
  sessionStorage.setItem("token", location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}
addEventListener("hashchange", () => location.reload());

/**
 * @param {string} name
 * @param {RequestInit} options
 */
async function request(name, options) {
  const response = await fetch(`api/${name}`, { ...options, headers: { Authorization: `Bearer ${sessionStorage.getItem("token")}` } });
  if (response.status === 401) throw new Error("Open the whole address that `mcp-runtime console` printed. It changes with each start.");
  if (!response.ok) throw new Error((await response.text()).trim());
  return response;
}

/**
 * @template {keyof Replies} Name
 * @param {Name} name
 * @param {object} query
 * @param {AbortSignal} [signal]
 * @returns {Promise<Replies[Name]>}
 */
export async function ask(name, query, signal) {
  return (await request(name, { method: "POST", body: JSON.stringify(query), signal })).json();
}

/**
 * Delivers updates until the console stops.
 * @param {(update: Update) => void} deliver
 */
export async function follow(deliver) {
  const reader = (await request("live", {})).body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; (part = (await reader?.read())?.value) !== undefined; ) {
    const lines = (rest + part).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) deliver(JSON.parse(line));
  }
}
