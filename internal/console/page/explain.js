import { ask } from "./api.js";
import { byId, make, short } from "./dom.js";

/** @param {import("./api.js").Session | undefined} session */
async function drawDecision(session) {
  const tool = byId("explain-tool", HTMLInputElement).value.trim();
  const typed = byId("explain-arguments", HTMLTextAreaElement).value.trim();
  const decision = await ask("explain", {
    session, tool,
    agent: byId("explain-agent", HTMLInputElement).value.trim(),
    arguments: tool === "bash_run" && !/^\{\s*"/.test(typed) ? JSON.stringify({ command: typed }) : typed,
  });
  const parts = (decision.parts ?? []).map((part) => make("div", "finding",
    make("span", part.action, part.action),
    make("span", "", part.permission ?? "tool"),
    make("span", "", make("code", "", part.subject), make("p", "quiet", `${part.rule} (${short(part.source)})`))));
  return [
    make("p", "", make("strong", decision.action, decision.action), `, by the rule ${decision.rule} (${short(decision.source)}). ${decision.reason ?? ""}`),
    ...(parts.length ? [make("div", "panel", ...parts)] : []),
  ];
}

/** @param {() => import("./api.js").Session | undefined} selected */
export function startExplain(selected) {
  const form = byId("explain-form", HTMLFormElement);
  let latest = 0;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const mine = ++latest;
    const drawn = await drawDecision(selected()).catch((error) => [make("p", "bad", error.message)]);
    if (mine === latest) byId("decision", HTMLElement).replaceChildren(...drawn);
  };
  byId("explain-arguments", HTMLElement).onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      form.requestSubmit();
    }
  };
}
