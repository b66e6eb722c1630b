package policy_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/policy"
)

// remember passes the rules through JSON, as storing them does.
func remember(t *testing.T, p policy.Policy, s policy.Suggestion) policy.Policy {
	stored, err := json.Marshal(s.Rules)
	require.NoError(t, err)
	var restored []policy.Rule
	require.NoError(t, json.Unmarshal(stored, &restored))
	p.Remembered = compile(t, restored...)
	return p
}

func TestHeredocTextIsNeverSaved(t *testing.T) {
	commit := func(message string) policy.Call {
		return bash("git commit -m \"$(cat <<'EOF'\n" + message + "\nEOF\n)\"")
	}
	p := global(t, "ask bash git commit *", "deny bash rm *")
	d := p.Decide(commit("rm notes\na:*b"))
	require.Equal(t, ask, d.Action)
	assert.Equal(t, []policy.Rule{{Agent: "default", Tool: "bash", Pattern: "git commit *", Action: allow}}, d.Suggest()[0].Rules)
	expect(t, remember(t, p, d.Suggest()[0]), allow, commit("another"))
}

func TestApprovalOnlyAnswersAnAsk(t *testing.T) {
	p := global(t, "ask edit", "deny edit keep.md")
	for _, suggestion := range p.Decide(write("a.md")).Suggest() {
		approved := remember(t, p, suggestion)
		expect(t, approved, allow, write("a.md"))
		expect(t, approved, deny, write("keep.md"), as("plan", write("a.md")))
		expect(t, approved, ask, as("build", write("a.md")), write(".git/config"), write(home+"/a.md"))
	}
	assert.Empty(t, p.Decide(write("keep.md")).Suggest())
}

func TestSuggestions(t *testing.T) {
	p := global(t, "ask bash *", "ask edit app")
	for _, c := range []struct {
		call policy.Call
		want []string
	}{
		{bash("git -C sub push origin && npm run lint -- --fix"), []string{"bash git push *, bash npm run lint *", "bash_run"}},
		{bash("CI=1 timeout 9 python3 -m pytest -x"), []string{"bash python3 -m pytest *", "bash_run"}},
		{bash("PATH=./bin ./run a"), []string{"bash PATH=./bin ./run *", "bash_run"}},
		{bash("rm -rf huge"), []string{"bash rm -rf huge", "bash_run"}},
		{bash("git -c a=b log"), []string{"bash git -c a=b log", "bash_run"}},
		{bash("rm *.o"), []string{"bash_run"}},
		{bash("python3 -c 'a\nb'"), []string{"bash_run"}},
		{bash("$x"), []string{"bash_run"}},
		{write("app/[id].tsx"), []string{`edit ./app/\[id\].tsx`, "fs_write"}},
		{read(".env"), []string{"read ./.env"}},
		{write(".envrc"), []string{"edit ./.envrc"}},
		{read(home + "/notes/a.md"), []string{"external_directory /home/ada/notes/**"}},
		{read(home + "/a.md"), []string{"external_directory /home/ada/a.md"}},
		{connect("example.com:443"), []string{"network example.com:443"}},
		{upstream("github_create_issue", "{}"), []string{"github_create_issue", "github_*"}},
	} {
		var labels []string
		for _, suggestion := range p.Decide(c.call).Suggest() {
			labels = append(labels, suggestion.Label)
			expect(t, remember(t, p, suggestion), allow, c.call)
		}
		assert.Equal(t, c.want, labels)
	}
}
