package server

import (
	"context"
	"fmt"
	"strings"
	"time"

	"mcp-runtime/internal/session"
	"mcp-runtime/internal/shell"
	"mcp-runtime/tools"
)

// A Finding is one line of a diagnosis.
type Finding struct {
	Topic  string `json:"topic"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"` // for a fault, with the fix
}

// selfCheck prints what a command really is and has.
const selfCheck = `set -e
cat /etc/resolv.conf >/dev/null
touch /tmp/check "$OUTPUT_DIR/check"
while read -r name value; do
	case $name in CapEff:|NoNewPrivs:|Seccomp:) printf '%s %s ' "$name" "$value";; esac
done </proc/self/status
echo "uid $UID"
for tool in git go node npm pnpm python3 uv cargo cc make; do
	if command -v "$tool" >/dev/null; then printf '%s ' "$tool"; fi
done`

// Diagnose really starts a sandbox, in a session that leaves no trace.
func (r *Runtime) Diagnose(ctx context.Context) []Finding {
	findings := append([]Finding{{"workspace", true, r.options.Workspace}}, r.configFindings()...)
	findings = append(findings, r.diagnoseStorage(ctx)...) // before the temporary session exists
	findings = append(findings, Finding{"log", true, "sessions of exec, call and the hook log to " + getOwnerLogPath(r.options.Dirs)})
	findings = append(findings, r.diagnoseExtensions()...)
	if err := r.sessions.Temporary(r.options.Profile, func(s *session.Session) error {
		more, err := diagnoseSandbox(ctx, s)
		findings = append(append(findings, more...), diagnoseLanguages(ctx, s)...)
		return err
	}); err != nil {
		findings = append(findings, Finding{"sandbox", false, err.Error()})
	}
	return append(findings, r.diagnoseUpstreams(ctx)...)
}

func (r *Runtime) configFindings() []Finding {
	findings := []Finding{{"configuration", true, "defaults"}}
	loaded, err := r.config.Current()
	if err != nil {
		findings[0] = Finding{"configuration", false, "broken, so the last good one stays in force: " + err.Error()}
	} else if len(loaded.Files) > 0 {
		findings[0].Detail = strings.Join(loaded.Files, ", ")
	}
	for _, withheld := range loaded.Withheld {
		findings = append(findings, Finding{"project", true, "not in force until `mcp-runtime trust`: " + withheld})
	}
	return findings
}

func diagnoseSandbox(ctx context.Context, s *session.Session) ([]Finding, error) {
	started := time.Now()
	sandbox, err := s.Sandbox()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, ownerPatience)
	defer cancel()
	capture := s.NewCapture()
	outcome, err := sandbox.Shell.Run(ctx, shell.Command{Script: selfCheck}, capture)
	if err != nil {
		return nil, err
	}
	output := capture.Finish()
	privileges, toolchains, _ := strings.Cut(output.Stdout, "\n")
	if outcome.Code != 0 || !strings.HasPrefix(privileges, "CapEff: 0000000000000000 NoNewPrivs: 1 Seccomp: 2 ") || strings.HasSuffix(privileges, "uid 0") && s.Image() == "" {
		return nil, fmt.Errorf("a trial command failed or was not confined (exit %d): %s%s", outcome.Code, output.Stdout, output.Stderr)
	}
	findings := []Finding{{"sandbox", true, fmt.Sprintf("ran a command in %d ms, with no capabilities, no_new_privs and seccomp", time.Since(started).Milliseconds())}}
	for _, limit := range sandbox.DescribeLimits() {
		findings = append(findings, Finding{"limit", true, limit})
	}
	formatters, tests := tools.DescribeHooks(s, sandbox)
	return append(findings, Finding{"toolchains", true, strings.TrimSpace(toolchains)}, Finding{"formatters", true, formatters}, Finding{"tests", true, tests}), nil
}

func diagnoseLanguages(ctx context.Context, s *session.Session) (findings []Finding) {
	if sandbox := s.RunningSandbox(); sandbox != nil {
		for _, finding := range s.Languages().Examine(ctx, s.View(sandbox, s.Config())) {
			findings = append(findings, Finding{"language server", finding.OK, finding.Detail})
		}
	}
	return findings
}

// diagnoseExtensions leaves it to the upstreams' findings to say whether a plugin starts.
func (r *Runtime) diagnoseExtensions() (findings []Finding) {
	for _, s := range r.options.Skills().All() {
		detail := fmt.Sprintf("%s %s (%s)", s.Name, s.Version(), s.Dir)
		if err := s.Problem(); err != nil {
			detail += " is disabled: " + err.Error()
		}
		// A repository's untrusted skills are no fault of the user's.
		findings = append(findings, Finding{"skill", s.Problem() == nil || s.InProject, detail})
	}
	base, _ := r.config.Current() // New has just read it
	for _, agent := range customAgents(base.Policy) {
		findings = append(findings, Finding{"agent", true, fmt.Sprintf("%s (%s)", agent.Name, agent.Source)})
	}
	if set := r.plugins.For(base); set != nil {
		for _, p := range set.Plugins {
			detail := fmt.Sprintf("%v, hooks %v, critical: %t, pinned: %t", p, p.Manifest.Hooks, p.Critical, p.Pinned.Hash != "")
			if err := p.Problem(); err != nil {
				detail = fmt.Sprintf("%v is disabled: %v", p, err)
			}
			findings = append(findings, Finding{"plugin", p.Problem() == nil, detail})
		}
	}
	return findings
}
