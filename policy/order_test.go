package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"mcp-runtime/internal/printable"
	"mcp-runtime/policy"
)

func ExamplePolicy_Decide() {
	set, _ := policy.Compile([]policy.Rule{
		{Tool: "bash", Pattern: "rm *", Action: policy.Deny, Reason: "use git clean"},
	})
	d := policy.Policy{Global: set}.Decide(policy.Call{Tool: "bash_run", Script: "ls | xargs rm -f", Workspace: "/app"})
	fmt.Println(d.Action, "-", d.Reason)
	// Output: deny - rm -f "$@": use git clean
}

func TestNarrowerRuleWinsWithinAScope(t *testing.T) {
	for _, c := range []struct {
		rules []string
		call  policy.Call
		want  policy.Action
	}{
		{[]string{"deny github_*", "ask github_create_issue"}, upstream("github_create_issue", "{}"), ask},
		{[]string{"deny github_*", "ask github_create_issue"}, upstream("github_delete_repo", "{}"), deny},
		{[]string{"allow bash *", "deny bash rm *"}, bash("rm x"), deny},
		{[]string{"deny bash git *", "allow bash git status *"}, bash("git status"), allow},
		{[]string{`deny * when mode == "live"`, "allow fs_read"}, read("a"), deny},
		{[]string{"allow bash git *", "ask bash * --force*"}, bash("git push --force"), ask},
		{[]string{"deny fs_read", `allow fs_read when path == "a"`}, read("a"), allow},
		{[]string{"deny bash", "allow bash *"}, bash("ls"), deny},
		{[]string{"deny bash_*", "allow bash ls *"}, bash("ls"), allow},
		{[]string{"deny bash", "allow bash_exec"}, execute("ls"), allow},
		{[]string{"deny *", "allow bash echo *"}, bash("echo hi > out"), allow},
		{[]string{"deny edit src/**", "allow edit src/docs/*.md"}, write("src/docs/a.md"), allow},
		{[]string{"deny edit src/**", "allow edit *.md"}, write("src/a.md"), deny},
		{[]string{"deny edit *.md", "allow edit docs/*.md"}, write("docs/a.md"), allow},
		{[]string{"deny edit src", "allow fs_write"}, write("src/a"), deny},
		{[]string{"deny network *.example.com", "allow network api.example.com:443"}, connect("API.example.com.:443"), allow},
		{[]string{"deny network *.example.com", "allow network api.example.com:443"}, connect("api.example.com:22"), deny},
	} {
		t.Run(fmt.Sprint(c.rules), func(t *testing.T) {
			expect(t, global(t, c.rules...), c.want, c.call)
			expect(t, global(t, c.rules[1], c.rules[0]), c.want, c.call)
		})
	}
}

func TestRuleForOneAgentIsNarrower(t *testing.T) {
	exception := parseRule("allow bash npm test *")
	exception.Agent = "build"
	p := policy.Policy{Global: compile(t, exception, parseRule("deny bash npm test *"))}
	expect(t, p, allow, as("build", bash("npm test")))
	expect(t, p, deny, bash("npm test"))
}

func TestFirstScopeWithAMatchDecides(t *testing.T) {
	p := policy.Policy{Global: rules(t, "deny edit a"), ProjectTrusted: true}
	expect(t, p, deny, write("a"))
	p.Project = rules(t, "ask edit")
	expect(t, p, ask, write("a"))
	p.Session = rules(t, "allow edit")
	expect(t, p, allow, write("a"))
	expect(t, p, deny, as("plan", write("a")))

	p.Global = compile(t, policy.Rule{Tool: "edit", Pattern: "a", Action: deny, Scope: policy.ScopeSystem})
	expect(t, p, deny, write("a"))
}

func TestProjectCannotOutrankTheSession(t *testing.T) {
	p := policy.Policy{Session: rules(t, "deny edit"), ProjectTrusted: true,
		Project: compile(t, policy.Rule{Tool: "edit", Pattern: "a", Action: allow, Scope: policy.ScopeSession})}
	expect(t, p, deny, write("a"))
}

func TestUntrustedProjectOnlyTightens(t *testing.T) {
	p := global(t, "deny bash rm *")
	p.Project = rules(t, "allow bash *", "deny bash make *", "ask bash rm -r *", "allow read .env", "allow external_directory")
	loosened := []policy.Call{bash("curl https://example.com"), read(".env"), read(home + "/notes")}
	expectScripts(t, p, deny, "rm x", "rm -r x", "make")
	expect(t, p, ask, loosened...)

	p.ProjectTrusted = true
	expect(t, p, allow, append(loosened, bash("rm x"))...)
}

func TestDecisionNamesRuleAndPlace(t *testing.T) {
	d := global(t, "allow bash ls *", "deny bash rm *").Decide(bash("ls; rm x"))
	assert.Equal(t, `deny bash "rm *"`, d.Rule)
	assert.Equal(t, "config.yaml:2", d.Source)
	assert.Contains(t, d.Reason, "rm x")
}

func TestADecisionHasEachPartAndCanBePrinted(t *testing.T) {
	d := global(t, "deny edit a*").Decide(bash("echo '\x1b[2K' > a\u202e"))
	assert.Equal(t, `deny: a\u202e: a rule forbids this; do not try another route to the same end, but go on without it or ask the user
  allow  bash echo '\x1b[2K'  <- allow contained commands (built-in)
  deny   edit a\u202e  <- deny edit "a*" (config.yaml:1)`, explain(d))
}

func TestLists(t *testing.T) {
	p := global(t, "deny github_*", "ask github_create_issue", `allow github_get when args.id == 1`,
		"deny bash", "allow bash ls *", "deny fs_patch", "deny read *.key", `deny fs_write when path == "a"`)
	for name, want := range map[string]bool{"github_delete": false, "github_create_issue": true, "github_get": true, "docs_get": true} {
		assert.Equal(t, want, p.ListsUpstream("default", name, false), name)
	}
	for name, want := range map[string]bool{"bash_run": true, "fs_patch": false, "fs_read": true, "fs_write": true} {
		assert.Equal(t, want, p.Lists("default", name), name)
	}
	assert.False(t, p.Lists("reviewer", "bash_run"))
	assert.False(t, p.Lists("plan", "fs_edit"))
	assert.False(t, p.ListsUpstream("plan", "docs_set", false))
	assert.True(t, p.ListsUpstream("plan", "docs_get", true))

	p.Project = rules(t, "allow fs_patch", "deny fs_grep")
	assert.False(t, p.Lists("default", "fs_patch"))
	assert.False(t, p.Lists("default", "fs_grep"))
	p.ProjectTrusted = true
	assert.True(t, p.Lists("default", "fs_patch"))
}

// explain has a line for the whole decision, then one for each part.
func explain(d policy.Decision) string {
	lines := []string{printable.Line(fmt.Sprintf("%s: %s", d.Action, d.Reason))}
	for _, part := range d.Parts {
		subject := strings.TrimSpace(part.Permission + " " + part.Subject)
		lines = append(lines, printable.Line(fmt.Sprintf("  %-5s  %s  <- %s (%s)", part.Action, subject, part.Rule, part.Source)))
	}
	return strings.Join(lines, "\n")
}
