// Forks one sandbox for each attempt, grades each by the tests, and prints the shortest patch that passes.
// Usage: node harness.ts REPOSITORY TASK.json
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

type Task = { test: string; testFiles: string[]; attempts: string[] };
type Result = { session: string; diff: string; exit_code: number | null; timed_out?: boolean };
type Outcome = { attempt: number; patch: string; passed: boolean };

const workspace: string = resolve(process.argv[2]);
const task: Task = JSON.parse(readFileSync(process.argv[3], "utf8"));
const client = new Client({ name: "example-harness", version: "1" });
await client.connect(new StdioClientTransport({ command: "mcp-runtime", args: ["serve", "--harness"], cwd: workspace }));

async function call(name: string, args: Record<string, unknown>): Promise<Result> {
  // The server ends a command after two minutes, and the SDK would give up after one.
  const reply = await client.callTool({ name, arguments: args }, { timeout: 180_000 });
  const result = reply.structuredContent as Result;
  if (reply.isError && !result.timed_out) throw new Error(`${name}: ${JSON.stringify(reply.content)}`);
  return result;
}

async function attempt(base: string, command: string, index: number): Promise<Outcome> {
  const { session } = await call("sandbox_fork", { session: base });
  try {
    await call("bash_run", { session, command }); // your model goes here
    const { diff } = await call("session_diff", { session });
    // The tests are put back, so that editing them gains nothing.
    for (const path of task.testFiles) {
      await call("fs_write", { session, path, content: readFileSync(join(workspace, path), "base64"), encoding: "base64" });
    }
    const tests = await call("bash_exec", { session, program: "sh", args: ["-c", task.test], cwd: workspace });
    return { attempt: index + 1, patch: diff, passed: !tests.timed_out && tests.exit_code === 0 };
  } finally {
    await call("sandbox_destroy", { session });
  }
}

try {
  const base = await call("sandbox_create", {});
  const outcomes = await Promise.all(task.attempts.map((command, index) => attempt(base.session, command, index)));
  await call("sandbox_destroy", { session: base.session });
  for (const outcome of outcomes) console.error(`attempt ${outcome.attempt} ${outcome.passed ? "passed" : "failed"}`);
  const winner = outcomes.filter((outcome) => outcome.passed).sort((a, b) => a.patch.length - b.patch.length)[0];
  if (!winner) throw new Error("no attempt passed");
  console.error(`attempt ${winner.attempt} wins`);
  process.stdout.write(winner.patch);
} finally {
  await client.close();
}
