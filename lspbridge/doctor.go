package lspbridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Finding is the state of the server for one of the workspace's languages.
type Finding struct {
	OK     bool // a server that is not installed is no fault
	Detail string
}

// Examine really starts a server for each language that the workspace holds.
func (p *Pool) Examine(ctx context.Context, v *View) (findings []Finding) {
	paths, err := v.mentions(ctx, v.Dir, ".", v.Servers...)
	if err != nil {
		return []Finding{{Detail: err.Error()}}
	}
	var reported []*Server
	for _, server := range v.Servers {
		i := slices.IndexFunc(paths, server.serves)
		if i < 0 {
			continue
		}
		project, err := v.projectOf(paths[i])
		missing, isMissing := errors.AsType[*MissingError](err)
		if isMissing {
			project.server = missing.Server
		}
		if slices.Contains(reported, project.server) || isMissing && server.data {
			continue
		}
		if reported = append(reported, project.server); isMissing {
			findings = append(findings, Finding{missing.Server.Install != "", err.Error()})
		} else {
			findings = append(findings, p.try(ctx, v, project))
		}
	}
	return findings
}

func (p *Pool) try(ctx context.Context, v *View, project project) Finding {
	n, cancel := p.inquire(ctx, v)
	defer cancel()
	started := time.Now()
	if err := n.ask(project, func(*query) error { return nil }); err != nil {
		return Finding{Detail: err.Error()}
	}
	return Finding{true, fmt.Sprintf("%s (%s) started in %d ms, in %s", project.server.Name, project.program, time.Since(started).Milliseconds(), v.relative(project.root))}
}
