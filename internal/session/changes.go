package session

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"mcp-runtime/internal/history"
	"mcp-runtime/internal/workspace"
)

// jobPollInterval is how soon a job's quarantined or denied writes are offered to the user.
const jobPollInterval = time.Second

// CollectChanges is [workspace.Workspace.CollectChanges] for a process tree of origin.
// It offers the user an approval for whatever was quarantined or denied.
func (s *Session) CollectChanges(b *Sandbox, origin Origin, tree uint64, stillRunning bool) workspace.Report {
	report := s.offerQuarantined(b.Files.CollectChanges(workspace.ByCommand, tree, stillRunning))
	if report.Denial != nil {
		report.Notes = append(report.Notes, "writes failed with \"permission denied\", because "+s.OfferUnstored(origin, report.Denial))
	}
	return report
}

// resume records what a server that was killed had changed in the live workspace.
func (s *Session) resume(b *Sandbox) error {
	return b.Files.Resume(func(patches []history.Patch, found workspace.Report) error {
		for _, note := range s.offerQuarantined(found).Notes {
			s.Notify("when the last server was killed: %s", note)
		}
		return s.recordRecovered(patches, "the last server was killed while it was changing files")
	})
}

// recordRecovered adds to the history, as a call of their own, patches that cause kept out of it.
func (s *Session) recordRecovered(patches []history.Patch, cause string) error {
	if len(patches) == 0 {
		return nil
	}
	call := s.NextCall()
	err := s.Record(history.Record{Kind: history.Result, Call: call, Tool: "recovery", Summary: "changes that were cut short", Arguments: []byte("{}"), Patches: patches})
	if err == nil {
		s.Notify("%s; call %d has those changes, for diff and undo", cause, call)
	}
	return err
}

func (s *Session) offerQuarantined(report workspace.Report) workspace.Report {
	if len(report.Quarantined) == 0 {
		return report
	}
	var details strings.Builder
	shown := slices.Clone(report.Quarantined)
	for index := range shown {
		shown[index].Ignored = false
	}
	omitted, err := s.Store.Diff(&details, shown)
	if err != nil || len(omitted) > 0 {
		return report // what cannot be shown cannot be approved
	}
	id, err := s.Offer("Put back a command's change to files that the host runs", details.String(), func() error { return s.restoreQuarantined(report.Quarantined) })
	if err == nil {
		report.Notes = append(report.Notes, fmt.Sprintf("the user can put it back with `mcp-runtime approve %s`", id))
	}
	return report
}

func (s *Session) restoreQuarantined(changes []workspace.Change) error {
	b, err := s.Sandbox()
	if err != nil {
		return err
	}
	report, err := b.Files.RestoreQuarantined(changes)
	if err != nil || report.Patch == nil {
		return err
	}
	s.Notify("the user has put back the change that was set aside")
	return s.Record(history.Record{
		Kind: history.Result, Call: s.NextCall(), Tool: "approve", Summary: "put back a change that was set aside",
		Arguments: []byte("{}"), Patches: []history.Patch{*report.Patch},
	})
}

// followJob returns when a job has ended and its changes are recorded.
func (s *Session) followJob(job *Job) {
	ticker := time.NewTicker(jobPollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-job.Done():
			s.collectJob(job)
			return
		case <-ticker.C:
			if job.sandbox.Files.NeedsCollection(job.Tree()) {
				s.collectJob(job)
			}
		}
	}
}

// collectJob records a job's changes so far under the call that started it.
func (s *Session) collectJob(job *Job) {
	job.mu.Lock()
	defer job.mu.Unlock()
	_, ended := job.Exit()
	report := s.CollectChanges(job.sandbox, job.Origin, job.Tree(), !ended)
	job.unread.Changes = append(job.unread.Changes, report.Changes...)
	s.recordBackground(report, job.Call, "job "+job.ID, job.ID+": "+job.Summary)
}

// recordBackground records changes that were made outside any call, under the call that led to them.
func (s *Session) recordBackground(report workspace.Report, call int, author, summary string) {
	for _, note := range report.Notes {
		s.Notify("%s: %s", author, note)
	}
	if report.Patch == nil {
		return
	}
	if err := s.Record(history.Record{Kind: history.Job, Call: call, Summary: summary, Patches: []history.Patch{*report.Patch}}); err != nil {
		s.Notify("the changes of %s could not be recorded: %v", author, err)
	}
}

// FlushChanges brings the history up to date with what jobs and upstreams
// have changed, and with changes whose records could not be written earlier.
func (s *Session) FlushChanges() error {
	for _, job := range s.Jobs() {
		if _, ended := job.Exit(); ended {
			<-job.recorded
		} else {
			s.collectJob(job)
		}
	}
	s.collectUpstreams(nil)
	patches, err := s.Store.DrainBacklog()
	if recordErr := s.recordRecovered(patches, "the disk accepts records again"); err == nil {
		err = recordErr
	}
	if err != nil {
		return fmt.Errorf("some changes of this session are not recorded yet, and cannot be: %w", err)
	}
	return nil
}

// TakeJobChanges returns what a job has changed since it was last asked. That is recorded already.
func (s *Session) TakeJobChanges(job *Job) workspace.Report {
	if _, ended := job.Exit(); !ended {
		s.collectJob(job)
	}
	job.mu.Lock()
	defer job.mu.Unlock()
	unread := job.unread
	job.unread = workspace.Report{}
	return unread
}
