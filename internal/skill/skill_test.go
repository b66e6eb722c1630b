package skill

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sample = "---\nname: a\ndescription: Cuts a café's release\nmetadata:\n  version: \"1.2\"\n---\nOne\n---\nTwo\n"

func TestSkillReadsTheSameHoweverItWasSaved(t *testing.T) {
	for _, text := range []string{
		sample, "\ufeff" + sample, "\n" + sample, strings.ReplaceAll(sample, "\n", "\r\n"), strings.ReplaceAll(sample, "\n", "\r"),
		strings.Replace(sample, "---\n", "--- \n", 2), strings.Replace(sample, "name: a", "name: a: not YAML", 1),
		strings.Replace(sample, "description: Cuts a", "description: >\n  Cuts\n  a", 1),
	} {
		description, version, body, err := parse([]byte(text))
		require.NoError(t, err, text)
		assert.Equal(t, []string{"Cuts a café's release", "1.2", "One\n---\nTwo"}, []string{description, version, body}, text)
	}
	for text, message := range map[string]string{"": "description", "# Title\n" + sample: "at its start", "---\ndescription: a\n": "never ends", "caf\xe9": "UTF-8"} {
		_, _, _, err := parse([]byte(text))
		assert.ErrorContains(t, err, message)
	}
}

func FuzzDescriptionIsOnePrintableLine(f *testing.F) {
	f.Add(sample)
	f.Add("---\ndescription: \"a\\n- b: \\e[2J\"\n---")
	f.Fuzz(func(t *testing.T, text string) {
		if description, version, _, err := parse([]byte(text)); err == nil {
			require.NotRegexp(t, `[[:cntrl:]]`, description+version)
			require.LessOrEqual(t, utf8.RuneCountInString(description), maxDescription)
		}
	})
}
