package clientconfig

import (
	"testing"

	"mcp-runtime/internal/testtools"
)

func TestMain(m *testing.M) { testtools.RunSeeded(m, 300) }
