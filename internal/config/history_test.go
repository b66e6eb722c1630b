package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseAge(t *testing.T) {
	const day = 24 * time.Hour
	for text, expected := range map[string]time.Duration{
		"0": 0, "0d": 0, "90d": 90 * day, "2w": 14 * day, "1.5d": 36 * time.Hour, "1w2d3h": 9*day + 3*time.Hour, "1h30m": 90 * time.Minute, "5ms": 5 * time.Millisecond,
	} {
		actual, err := ParseAge(text)
		require.NoError(t, err, text)
		assert.Equal(t, expected, actual, text)
		reparsed, err := ParseAge(FormatAge(actual))
		require.NoError(t, err, text)
		assert.Equal(t, expected, reparsed, text)
	}
	for _, text := range []string{"", "90", "d", "-1d", "-5s", "1d-1h", "1d5", "1y", "1 d", "1..5d", "never", "20000w", "15000w15000w"} {
		_, err := ParseAge(text)
		assert.Error(t, err, text)
	}
}

func TestParseRetention(t *testing.T) {
	for text, expected := range map[string]*time.Duration{
		"": nil, "history:": nil, "history: {retention: never}": nil, "history: {retention: 0s}": new(time.Duration(0)), "history: {retention: 1d}": new(24 * time.Hour),
	} {
		parsed, err := Parse([]byte(text), Origin{})
		require.NoError(t, err, text)
		assert.Equal(t, expected, parsed.History.Retention, text)
	}
	for _, value := range []string{"0", "90", "-1d", "[1d]", "false", ""} {
		_, err := Parse([]byte("history:\n  retention: "+value), Origin{})
		assert.ErrorAs(t, err, new(*Error), value)
	}
	_, err := Parse([]byte("history: {retention: 1d}"), Origin{Workspace: "/project"})
	assert.ErrorContains(t, err, "a project cannot set history.retention")
}
