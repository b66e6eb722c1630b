package gitconfig

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"mcp-runtime/internal/testtools"
)

func TestMain(m *testing.M) { testtools.RunSeeded(m, 100) }

// Whatever Parse accepts, git must read the same way: the sandbox's checks of a config rest on that.
func TestParseAgreesWithGit(t *testing.T) {
	git := testtools.Path(t, "git")
	piece := rapid.SampledFrom([]string{"a", "B", "1", "-", ".", " ", "\t", "\r", "\n", "\r\n", "\\\n", `\n`, `\"`, `\\`, `"`, `" x "`, "#", ";", "=", "[", "]", "é", "\v"})
	line := rapid.Custom(func(t *rapid.T) string {
		form := rapid.SampledFrom([]string{"[a]%", `[A "%"]`, "[a.B]", "[a] k = %", "key = %", "key=%", "Key", "k%", "# %", "%"}).Draw(t, "form")
		return strings.Replace(form, "%", strings.Join(rapid.SliceOfN(piece, 0, 4).Draw(t, "pieces"), ""), 1)
	})
	rapid.Check(t, func(t *rapid.T) {
		text := "[core]\n" + strings.Join(rapid.SliceOfN(line, 1, 4).Draw(t, "lines"), "\n")
		entries, err := Parse([]byte(text))
		if err != nil {
			return
		}
		list := func(config string) string {
			cmd := exec.Command(git, "config", "--file", "-", "--list", "--null")
			cmd.Stdin, cmd.Dir = strings.NewReader(config), "/"
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "%q: %s", config, out)
			var settings []string
			for setting := range strings.SplitSeq(string(out), "\x00") {
				if setting != "" && !strings.Contains(setting, "\n") {
					setting += "\ntrue"
				}
				// Older git turns each blank within a value into a space. Parse takes an empty subsection for none.
				settings = append(settings, strings.NewReplacer("\t", " ", "\r", " ", "a..", "a.").Replace(setting))
			}
			return strings.Join(settings, "\x00")
		}
		require.Equal(t, list(text), list(string(Format(entries))), "%q", text)
	})
}

func FuzzFormatKeepsWhatParseRead(f *testing.F) {
	f.Add("\uFEFF[user]\r\n\tname = \"A \\\"B\\\"\" ; comment\n[remote \"a\\\\b\"]\nurl = x\\\n y\nmirror\n[a.b]k=")
	f.Add("stray")
	f.Fuzz(func(t *testing.T, text string) {
		entries, err := Parse([]byte(text))
		if err != nil {
			return
		}
		again, err := Parse(Format(entries))
		require.NoError(t, err)
		require.Equal(t, entries, again)
	})
}
