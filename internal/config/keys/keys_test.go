package keys

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"mcp-runtime/internal/config"
)

// The decoder names the keys that it knows when it meets one that it does not.
func TestSchemaAndDecoderKnowTheSameKeys(t *testing.T) {
	refusal := func(document any) string {
		text, err := json.Marshal(document)
		require.NoError(t, err)
		if _, err = config.Parse(text, config.Origin{Home: "/home/ada"}); err != nil {
			return err.Error()
		}
		return ""
	}
	known := regexp.MustCompile(`unknown key "probe".*\(known: (.*)\)`)
	var visit func(path string, s *schema, within func(any) any)
	visit = func(path string, s *schema, within func(any) any) {
		decoded := known.FindStringSubmatch(refusal(within(map[string]any{"probe": nil})))
		if s.Properties == nil {
			assert.Nil(t, decoded, "%s has keys that keys.go lacks", path)
		} else if assert.NotNil(t, decoded, "%s has no fixed keys in the decoder", path) {
			assert.Equal(t, strings.Split(decoded[1], ", "), slices.Sorted(maps.Keys(s.Properties)), "describe the keys of %q in keys.go", path)
		}
		for name, property := range s.Properties {
			assert.NotEmpty(t, property.Description, path+"."+name)
			visit(path+"."+name, property, func(value any) any { return within(map[string]any{name: value}) })
		}
		if s.Items != nil {
			visit(path+"[]", s.Items, func(value any) any { return within([]any{value}) })
		}
		if s.Properties == nil && s.AdditionalProperties != nil {
			visit(path+".NAME", s.AdditionalProperties, func(value any) any { return within(map[string]any{"name": value}) })
		}
	}
	visit("", Schema(), func(value any) any { return value })
}

func TestSchemaJudgesFiles(t *testing.T) {
	resolved, err := Schema().Resolve(nil)
	require.NoError(t, err)
	validate := func(text string) error {
		var value any
		require.NoError(t, yaml.Unmarshal([]byte(text), &value))
		return resolved.Validate(value)
	}
	full, err := os.ReadFile("../testdata/full.yaml")
	require.NoError(t, err)
	for _, good := range []string{string(full), "", "rules:\nsandbox:", `mcpServers: {a: {command: a, args: [--port, 80], autoApprove: []}}`} {
		assert.NoError(t, validate(good), good)
	}
	for _, bad := range []string{"sandbx: {}", "rules: [{tool: bash}]", "rules: [{tool: bash, action: permit}]", "sandbox: {idle: 30}", "sandbox: {limits: {memory: lots}}", "hooks: {check: go vet}"} {
		assert.Error(t, validate(bad), bad)
		_, err := config.Parse([]byte(bad), config.Origin{})
		assert.Error(t, err, bad)
	}
}
