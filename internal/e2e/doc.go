// Package e2e holds the tests that drive the built binary as its users do: with
// real sandboxes, real toolchains and real MCP clients, in a fixture home.
package e2e
