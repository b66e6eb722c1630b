package config_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/config"
)

func TestProfileNeverLosesItsLimitsSilently(t *testing.T) {
	const profile = "---\ntools: []\nrules: [{tool: bash, action: deny}]\n---\nBe brief.\n"
	parse := func(text string) (*config.Config, error) {
		return config.Parse(nil, config.Origin{File: "config.yaml", Profiles: []config.Profile{{File: "agents/docs.md", Text: text}}})
	}
	for _, text := range []string{profile, "\ufeff\n" + profile, strings.ReplaceAll(profile, "\n", "\r\n"), strings.ReplaceAll(profile, "\n", "\r")} {
		c, err := parse(text)
		require.NoError(t, err)
		assert.Len(t, c.Agents["docs"].Rules.Rules(), 1)
		assert.Equal(t, []string{}, c.Agents["docs"].Tools)
		assert.Equal(t, "Be brief.", c.Agents["docs"].Prompt)
	}
	for _, text := range []string{"", "# Docs\n" + profile, "```\n" + profile + "```", profile[:20], strings.Replace(profile, "rules", "rule", 1)} {
		_, err := parse(text)
		assert.ErrorContains(t, err, "agents/docs.md", text)
	}
}
