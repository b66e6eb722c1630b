package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"mcp-runtime/internal/testtools"
)

// Each of these runs echoHi in its own way, and is nil if it is not installed.

const echoHi = "echo hi"

// Program is a contender that starts a program which must print hi.
func (b *bench) Program(name, program string, args ...string) *contender {
	if program == "" {
		return nil
	}
	return timed(name, func() { expect(b.Output(program, args...), "hi\n") })
}

func (b *bench) BareBash() *contender { return b.Program("bare bash", "/bin/bash", "-c", echoHi) }

func (b *bench) Bubblewrap() *contender {
	return b.Program("bubblewrap", b.Find("bwrap"), "--unshare-all", "--die-with-parent", "--new-session", "--ro-bind", "/", "/",
		"--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--bind", b.Workspace, b.Workspace, "bash", "-c", echoHi)
}

func (b *bench) CodexSandbox() *contender {
	launcher := b.Find("codex")
	if launcher == "" {
		return nil
	}
	return b.Program("codex sandbox", testtools.NativeCodex(launcher), "sandbox", "--", "bash", "-c", echoHi)
}

func (b *bench) RuncExec() *contender {
	runc := b.Find("runc")
	if runc == "" {
		return nil
	}
	bundle, state := must(os.MkdirTemp(b.Root, "runc-")), "--root="+b.Root+"/runc-state"
	check(os.Mkdir(bundle+"/rootfs", 0o755))
	b.Output(runc, "spec", "--rootless", "--bundle", bundle)
	var spec object
	check(json.Unmarshal(must(os.ReadFile(bundle+"/config.json")), &spec))
	process := spec["process"].(object)
	process["terminal"], process["args"] = false, []string{"sleep", "infinity"}
	mounts := slices.DeleteFunc(spec["mounts"].([]any), func(m any) bool { return m.(object)["type"] == "cgroup" })
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if _, err := os.Stat(dir); err == nil {
			mounts = append(mounts, object{"destination": dir, "source": dir, "type": "bind", "options": []string{"rbind", "ro"}})
		}
	}
	spec["mounts"] = mounts
	b.Write(bundle+"/config.json", string(must(json.Marshal(spec))))
	name := filepath.Base(bundle)
	check(b.Command(runc, state, "run", "--detach", "--bundle", bundle, name).Run())
	b.Cleanup(func() { _ = b.Command(runc, state, "delete", "--force", name).Run() })
	return b.Program("runc exec", runc, state, "exec", name, "bash", "-c", echoHi)
}

const sandboxRuntimeSettings = `{"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`

// SandboxRuntimeCLI is sandbox-runtime from its launch.
func (b *bench) SandboxRuntimeCLI() *contender {
	srt := b.Find("srt")
	if srt == "" || !b.AddToPath("node") {
		return nil
	}
	b.Write(b.Home+"/.srt-settings.json", sandboxRuntimeSettings)
	return b.Program("srt", srt, "-c", echoHi)
}

// SandboxRuntime is sandbox-runtime as a library that is already initialised.
func (b *bench) SandboxRuntime() *contender {
	srt, node := b.Find("srt"), b.Find("node")
	if srt == "" || node == "" {
		return nil
	}
	library := filepath.Dir(must(filepath.EvalSymlinks(srt))) + "/index.js"
	cmd := b.Command(node, "--input-type=module", "-e", fmt.Sprintf(`
		import {SandboxManager} from %q;
		import {execSync} from "node:child_process";
		import {createInterface} from "node:readline";
		await SandboxManager.initialize(%s);
		for await (const command of createInterface({input: process.stdin})) {
			process.stdout.write(execSync(await SandboxManager.wrapWithSandbox(command)));
			SandboxManager.cleanupAfterCommand();
		}
		await SandboxManager.reset();`, library, sandboxRuntimeSettings))
	// It puts placeholders in its workspace, which the others must not see.
	cmd.Dir, cmd.Stderr = must(os.MkdirTemp(b.Root, "srt-")), os.Stderr
	stdin, stdout := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	check(cmd.Start())
	b.Cleanup(func() {
		stdin.Close()
		_ = cmd.Wait()
	})
	return timed("sandbox-runtime, as a library", func() {
		must(fmt.Fprintln(stdin, echoHi))
		expect(must(stdout.ReadString('\n')), "hi\n")
	})
}
