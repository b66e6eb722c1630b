package shell_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/policy/shell"
)

func TestCommandIsDescribedInFull(t *testing.T) {
	a := shell.Analyze(`cd web && CI=1 X=$y git -C lib push https://example.com/r "$branch" 2> ~/log`, shell.Context{Cwd: "/app", Home: "/home/ada"})
	require.Len(t, a.Commands, 2)
	git := a.Commands[1]
	assert.Equal(t, "git", git.Program)
	assert.Equal(t, []string{"-C", "lib", "push", "https://example.com/r", `"$branch"`}, git.Args)
	assert.Equal(t, "/app/web/lib", git.Cwd)
	assert.Equal(t, map[string]string{"CI": "1", "X": "$y"}, git.Env)
	assert.Equal(t, []string{"git_push"}, git.Risks.Names())
	assert.Equal(t, []string{"example.com:443"}, git.Hosts)
	assert.True(t, git.Disguised)
	assert.Equal(t, []shell.File{{Path: "/home/ada/log", Access: shell.Write}}, a.Redirects)
	assert.Equal(t, []string{"chain", "redirect", "variable"}, a.Features.Names())
}

func TestFolderIsFollowed(t *testing.T) {
	for script, want := range map[string]string{
		"cd a; cd ../b": "/app/b", "(cd a)": "/app", "cd a | cat": "/app", "cd a &\n:": "/app", "bash -c 'cd a'": "/app", "eval cd a": "/app/a",
		"cd": "/home/ada", "cd -": "", "cd $x": "", "if x; then cd a; fi": "", "cd $x; cd /srv": "/srv", "x=a; cd $x": "/app/a",
		"x=a; x=b; cd $x": "", "f() { cd a; }": "/app", "f() { cd a; }; f": "",
	} {
		commands := shell.Analyze(script+"; ls", shell.Context{Cwd: "/app", Home: "/home/ada"}).Commands
		assert.Equal(t, want, commands[len(commands)-1].Cwd, script)
	}
}

func FuzzAnalyze(f *testing.F) {
	for _, script := range slices.Concat(plainNames, hiddenNames, wrappers, plainForms, hiddenForms) {
		f.Add(script)
	}
	f.Add("sudo -u a git -C ~/b --no-pager clone -b c git@d:e; curl --url=$x -o- [::1]; python -mpip install; npx a@1; su -c")
	f.Fuzz(func(t *testing.T, script string) {
		a := shell.Analyze(script, shell.Context{Cwd: "/app", Home: "/home/ada", Aliases: map[string]string{"ll": "ll ll"}})
		for _, command := range a.Commands {
			require.NotEmpty(t, command.Forms)
			require.NotContains(t, command.Text, "\n")
			require.NotContains(t, command.Pattern(), shell.Unknown)
			if command.Program == "" {
				require.Contains(t, a.Features.Names(), "unknown")
			}
		}
	})
}
