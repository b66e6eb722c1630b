package lspbridge

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Statuses describes a view's servers that run or have failed. It starts none.
func (p *Pool) Statuses(view, workspace string) (findings []Finding) {
	add := func(k key, ok bool, state string) {
		if root, err := filepath.Rel(workspace, k.root); k.view == view && err == nil {
			findings = append(findings, Finding{ok, fmt.Sprintf("%s in %s: %s", k.server, root, state)})
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for k, i := range p.instances {
		switch {
		case !i.answered:
			add(k, true, "starting")
		case i.users > 0:
			add(k, true, "answering")
		default:
			add(k, true, "ready")
		}
	}
	for k, failed := range p.failures {
		if p.instances[k] == nil {
			add(k, false, fmt.Sprintf("it %v; the next question starts it again", failed.cause))
		}
	}
	slices.SortFunc(findings, func(a, b Finding) int { return strings.Compare(a.Detail, b.Detail) })
	return findings
}
