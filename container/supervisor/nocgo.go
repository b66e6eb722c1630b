//go:build !cgo

package supervisor

// Go turns cgo off in silence where there is no C compiler, and no sandbox could then start.
var _ = mcp_runtime_needs_a_C_compiler__install_gcc_and_set_CGO_ENABLED_to_1
