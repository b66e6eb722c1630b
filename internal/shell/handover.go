package shell

// MoveTo changes the folder in which the next command starts.
func (s *Shell) MoveTo(dir string) {
	s.change(func(state *State) *State { return state.with(dir, nil) })
}

// Adopt takes on the state of a shell in another sandbox, but for the variables that its sandbox gave it.
func (s *Shell) Adopt(other *Shell) {
	saved := other.State().Save()
	s.change(func(state *State) *State { return Restore(saved, state.base) })
}

func (s *Shell) change(next func(*State) *State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishSaving()
	s.dropResident()
	s.state = next(s.state)
}

// jobCaptures makes the captures of a command that runs as a job.
func (s *Shell) jobCaptures(command Command) func() *Capture {
	return func() *Capture {
		capture := s.newCapture()
		capture.Mirror(command.Stdout, command.Stderr)
		return capture
	}
}

// detach makes a job of the running script, whose state then does not carry over.
func (s *Shell) detach(b *bash, command Command, before *State) Outcome {
	job := s.jobOf(b, command, false)
	s.release(before)
	return Outcome{Tree: b.ID(), Dir: before.Dir, Leftover: job, Detached: true}
}

// jobOf lets a shell that has its script run on to its end.
func (s *Shell) jobOf(b *bash, command Command, terminal bool) *Job {
	b.retire()
	go func() {
		<-b.Exited()
		b.closeControl()
	}()
	return newJob(b.tree, s.jobCaptures(command), terminal)
}
