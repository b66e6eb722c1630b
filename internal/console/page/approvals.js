import { ask } from "./api.js";
import { colouredBlock, plainBlock } from "./diff.js";
import { byId, keyedList, make, notify, setText, short } from "./dom.js";

/** @typedef {import("./api.js").Approval} Approval */

// A card that has just appeared or moved takes no answer, which would have been meant for something else.
const settleMilliseconds = 500;
const quoted = "  | ";

/**
 * The runtime's own words become paragraphs. What the caller wrote, which comes quoted, stays in a box.
 * @param {string} details
 */
function drawDetails(details) {
  return (details.match(/(?:^ {2}\| .*\n?)+|^.+/gm) ?? []).map((part) => {
    if (!part.startsWith(quoted)) return make("p", part.startsWith("Asks: ") ? "ask" : "", short(part));
    const text = part.split("\n").map((line) => line.slice(quoted.length)).join("\n");
    return /^(@@ -\d|\*\*\* Begin Patch)/m.test(text) ? colouredBlock(text) : plainBlock(text);
  });
}

/** @param {Approval} approval */
function drawCard(approval) {
  const choices = make("select", "", ...(approval.choices ?? []).map((choice) => new Option(choice.label, choice.kind)));
  choices.ariaLabel = "What to allow";
  /** @type {Record<string, HTMLButtonElement>} */
  const buttons = {};
  const button = (/** @type {string} */ key, /** @type {string} */ label, /** @type {string} */ className, /** @type {object} */ answer) => {
    buttons[key] = make("button", className, label, make("kbd", "", key));
    buttons[key].onclick = () => ask("answer", { id: approval.id, kind: choices.value, ...answer }).catch(notify);
    return buttons[key];
  };
  const card = make("article", "approval",
    make("p", "quiet", `${approval.session} · ${short(approval.workspace)} · ${approval.id}`),
    ...drawDetails(approval.details),
    make("div", "bar",
      button("y", "Approve once", "primary acts", { approve: true }),
      button("n", "Deny", "", { approve: false }),
      choices.length === 0 ? "" : make("span", "remember acts", make("span", "quiet", "or allow"), choices,
        button("s", "for the session", "", { approve: true, for: "session" }),
        button("p", "for the project", "", { approve: true, for: "project" }))));
  card.tabIndex = 0;
  card.onkeydown = (event) => {
    if (!event.repeat && !event.ctrlKey && !event.metaKey && !event.altKey && event.target !== choices) buttons[event.key]?.click();
  };
  let timer = 0;
  const settle = () => {
    const disable = (/** @type {boolean} */ disabled) => Object.values(buttons).forEach((each) => (each.disabled = disabled));
    disable(true);
    clearTimeout(timer);
    timer = setTimeout(() => disable(false), settleMilliseconds);
  };
  return Object.assign(card, { settle });
}

const list = byId("approvals", HTMLElement);
const showCards = keyedList(list, (/** @type {Approval} */ approval) => approval.id, drawCard);

/** @param {Approval[]} approvals */
export function showApprovals(approvals) {
  const before = [...list.children];
  const hadFocus = list.contains(document.activeElement);
  byId("waiting", HTMLElement).hidden = approvals.length === 0;
  const cards = showCards(approvals);
  cards.filter((card, i) => card !== before[i]).forEach((card) => card.settle());
  if (hadFocus && !list.contains(document.activeElement)) {
    cards[0]?.settle();
    cards[0]?.focus();
  }
  setText("waiting-count", approvals.length === 1 ? "1 call waits for you" : `${approvals.length} calls wait for you`);
  document.title = approvals.length ? `(${approvals.length}) mcp-runtime` : "mcp-runtime";
}
