import { make } from "./dom.js";

/** @param {string} text */
export function plainBlock(text) {
  return make("pre", "", make("span", "", text));
}

/** @param {string} line */
function classOf(line) {
  return { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" }[line[0]] ?? "";
}

/**
 * Colours a diff's lines and leaves none out. A run of like lines is one element.
 * @param {string} text
 */
export function colouredBlock(text) {
  const block = make("pre", "");
  const lines = text.split(/(?<=\n)/);
  for (let start = 0, end = 1; start < lines.length; end++) {
    if (end === lines.length || classOf(lines[end]) !== classOf(lines[start])) {
      block.append(make("span", classOf(lines[start]), lines.slice(start, end).join("")));
      start = end;
    }
  }
  return block;
}

/**
 * Draws a panel for each file of a git diff.
 * @param {string} diff
 */
export function drawFiles(diff) {
  // Not the m flag, for which a carriage return in a file's text would start a line.
  return diff.split(/(?<=\n)(?=diff --git )/).filter(Boolean).map((file) => {
    const hunks = file.search(/\n(@@ |GIT binary patch\n)/) + 1 || file.length;
    const [first, ...header] = file.slice(0, hunks).trimEnd().split("\n");
    const names = first.slice("diff --git ".length);
    const facts = header.filter((line) => !/^(index|---|\+\+\+|similarity) /.test(line));
    const body = file.slice(hunks);
    return make("div", "file panel",
      make("h3", "", names.match(/^a\/(.*) b\/\1$/)?.[1] ?? names, make("span", "quiet", facts.map((fact) => ` · ${fact}`).join(""))),
      body.startsWith("GIT binary") ? plainBlock("a binary file") : body && colouredBlock(body));
  });
}

/** @param {import("./api.js").ChangeSet} changes */
export function drawNotes(changes) {
  return (changes.notes ?? []).map((note) => make("p", "quiet", note));
}
