// Everything on the page is built here, from text nodes, so that nothing a model wrote can become markup.

/**
 * Escapes the characters that could hide or reorder text.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/(?![\n\t])[\p{C}\p{Zl}\p{Zp}]/gu, (c) => `\\u${(c.codePointAt(0) ?? 0).toString(16).padStart(4, "0")}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return element;
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

/**
 * @param {string} id
 * @param {string} text
 */
export function setText(id, text) {
  const element = byId(id, HTMLElement);
  if (element.textContent !== visible(text)) element.textContent = visible(text);
}

/**
 * Makes children those of parent without touching the ones that stay, which keep their focus and selection.
 * @param {HTMLElement} parent
 * @param {Element[]} children
 */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, i) => {
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
  });
}

/**
 * Returns a function that shows a list in parent, and draws only the items whose key is new.
 * @template Item, Shown
 * @param {HTMLElement} parent
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => Shown & Element} draw
 */
export function keyedList(parent, keyOf, draw) {
  /** @type {Map<string, Shown & Element>} */
  let shown = new Map();
  return (/** @type {Item[]} */ items) => {
    shown = new Map(items.map((item) => [keyOf(item), shown.get(keyOf(item)) ?? draw(item)]));
    arrange(parent, [...shown.values()]);
    return [...shown.values()];
  };
}

/**
 * Moves the focus among the elements that match.
 * @param {string} selector
 * @param {1 | -1} by
 */
export function step(selector, by) {
  const all = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);
  const at = all.findIndex((element) => element.contains(document.activeElement));
  all.at(at < 0 ? 0 : (at + by) % all.length)?.focus();
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

let home = "";

/** @param {string} folder */
export function setHome(folder) {
  home = folder;
}

/**
 * Writes the home folder as ~. It is for the runtime's own words, never for a command.
 * @param {string} text
 */
export function short(text) {
  return ` ${text}`.replaceAll(` ${home}/`, " ~/").replaceAll(`(${home}/`, "(~/").slice(1);
}

let noticeTimer = 0;

/** @param {unknown} outcome a message, or an error */
export function notify(outcome) {
  if (outcome instanceof DOMException && outcome.name === "AbortError") return;
  const failed = outcome instanceof Error;
  byId("notice", HTMLElement).className = failed ? "bad" : "";
  setText("notice", failed ? outcome.message : String(outcome));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => setText("notice", ""), failed ? 20_000 : 6_000);
}

/**
 * @param {string} question
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirmed(question, verb) {
  const dialog = byId("confirm", HTMLDialogElement);
  setText("confirm-question", question);
  setText("confirm-yes", verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
