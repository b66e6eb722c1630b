package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

const maxCommandParts = 3

var (
	delayedRecordPattern = regexp.MustCompile(`could not be (written|recorded)|the disk accepts records again`)
	conflictCopyPattern  = regexp.MustCompile(`and is at script-\d+/(\S+\.conflict-\w+)`)
)

// A runningCommand is a shell script whose parts are separated by a barrier.
type runningCommand struct {
	barrier   *commandBarrier
	responses <-chan callResponse // nil for a job
	response  *callResponse       // set once a foreground command has exited
	call      *modelCall
	parts     []string // that have not started
	started   time.Time
}

// receiveReply fails the script unless the server responded.
func (s *undoScript) receiveReply(response callResponse) reply {
	require.NoError(s.t, response.err)
	r := replyOf(s.t, response.result)
	for _, match := range conflictCopyPattern.FindAllStringSubmatch(r.Shown, -1) {
		s.conflictCopies[match[1]] = true
	}
	s.hasDelayedRecord = s.hasDelayedRecord || delayedRecordPattern.MatchString(r.Shown)
	s.env.lastCall = max(s.env.lastCall, r.Call)
	s.logf("    call %d, error %t: %s", r.Call, r.IsError, strings.ReplaceAll(strings.TrimSpace(r.Shown), "\n", "\n    "))
	return r
}

func (s *undoScript) callTool(tool string, arguments args) reply {
	s.logf("%s %v", tool, arguments)
	return s.receiveReply(<-s.env.startCall(tool, arguments))
}

// runStep makes one call that changes the tree.
func (s *undoScript) runStep(fault faultKind) {
	switch {
	case s.drawChance(25):
		s.runEdit(fault)
	case s.job == nil && fault == noFault && s.drawChance(25):
		s.startJob()
	default:
		s.runCommand(fault)
	}
}

func (s *undoScript) runEdit(fault faultKind) {
	tool, arguments := s.generateEdit()
	if tool == "fs_write" { // it rejects a file that has not been read
		s.callTool("fs_read", args{"path": arguments["path"]})
	}
	call := s.addCall()
	lift := s.injectFault(fault)
	s.logf("%s %q", tool, arguments)
	responses := s.env.startCall(tool, arguments)
	if fault == serverKill {
		s.killServer()
	} else {
		call.number = s.receiveReply(<-responses).Call
	}
	lift()
	s.recordCallChanges(call)
}

// generateCommand returns a script that pauses before each of its parts.
func (s *undoScript) generateCommand(barrier *commandBarrier, partCount int, isJob bool) (*runningCommand, string) {
	command := &runningCommand{barrier: barrier, call: s.addCall(), started: time.Now()}
	for index := range partCount {
		var lines []string
		if isJob && index == 0 {
			lines = append(lines, "exec 3>>"+s.pickExisting("file"))
		} else if isJob {
			lines = append(lines, "echo '"+s.newMarker(sessionMarkerPrefix)+"' >&3")
		}
		for range 1 + s.random.IntN(3) - len(lines) {
			lines = append(lines, s.generateShellLine())
		}
		command.parts = append(command.parts, strings.Join(lines, "; "))
	}
	return command, fmt.Sprintf("(%s; cd %s/%s || exit; pause; %s)", barrier.definition, s.env.Workspace, s.dir, strings.Join(command.parts, "; pause; "))
}

// waitForPause returns false if the command exits instead.
func (s *undoScript) waitForPause(command *runningCommand) bool {
	select {
	case <-command.barrier.arrivals:
		return true
	case response := <-command.responses:
		command.response = &response
	case <-time.After(undoCallTimeout):
		require.FailNow(s.t, "the command did not reach its barrier")
	}
	return false
}

func (s *undoScript) sendToBarrier(command *runningCommand, line string) {
	_, err := command.barrier.resume.WriteString(line + "\n")
	require.NoError(s.t, err)
}

// startPart resumes a paused command.
func (s *undoScript) startPart(command *runningCommand) {
	s.logf("%s$ %s", command.barrier.name, command.parts[0])
	command.parts = command.parts[1:]
	s.sendToBarrier(command, "next")
}

// waitForObservation returns once the server has observed the files that a paused command has closed.
// It polls them with a backoff, and before each write of the command, such as that to the barrier.
// Until then it cannot tell a host write to one of them from the command's.
func (s *undoScript) waitForObservation(command *runningCommand) {
	sleepPrecisely(2*time.Millisecond + time.Since(command.started)/4)
	s.sendToBarrier(command, "report")
	s.waitForPause(command)
}

func (s *undoScript) runCommand(fault faultKind) {
	partCount := 1
	if (s.hasHostWriter || fault != noFault) && s.drawChance(50) {
		partCount += 1 + s.random.IntN(maxCommandParts-1)
	}
	command, script := s.generateCommand(&s.env.foregroundBarrier, partCount, false)
	lift, faultPart := func() {}, s.random.IntN(partCount+1)-1 // -1 is before the call
	if fault == serverKill {
		faultPart = max(faultPart, 0)
	} else if faultPart < 0 {
		lift = s.injectFault(fault)
	}
	s.logf("bash_run")
	s.isCommandRunning = true
	defer func() { s.isCommandRunning = false }()
	command.responses = s.env.startCall("bash_run", args{"command": script})
	for index := 0; command.response == nil && s.waitForPause(command); index++ {
		if index > 0 {
			s.recordCallChanges(command.call)
		}
		if index > 0 && s.hasHostWriter && fault != serverKill {
			if s.waitForObservation(command); command.response != nil {
				break
			}
			s.runHostOperation()
		}
		if index == faultPart {
			lift = s.injectFault(fault)
		}
		s.startPart(command)
		if index == faultPart && fault == serverKill {
			s.killServer()
			s.recordCallChanges(command.call)
			return
		}
	}
	command.call.number = s.receiveReply(*command.response).Call
	lift()
	s.recordCallChanges(command.call)
}

// startJob starts a background job that has a file open for appending until it exits.
// The server delays its response while a job has no output, so the response is received later.
func (s *undoScript) startJob() {
	job, script := s.generateCommand(&s.env.jobBarrier, 2+s.random.IntN(maxCommandParts-1), true)
	s.logf("bash_run in the background")
	s.job, s.jobResponses = job, s.env.startCall("bash_run", args{"command": script, "background": true})
	s.waitForPause(job)
	s.advanceJob()
}

// advanceJob runs the job's next part.
func (s *undoScript) advanceJob() {
	job := s.job
	s.startPart(job)
	if len(job.parts) > 0 {
		s.waitForPause(job)
		if s.drawChance(25) { // a diff collects the job's changes so far
			s.callTool("session_diff", args{"stat": true, "paths": []string{s.dir}})
		}
	} else {
		r := s.receiveReply(<-s.jobResponses)
		job.call.number, s.job = r.Call, nil
		for id := r.Job; !r.IsError && r.ExitCode == nil; {
			r = s.callTool("bash_job", args{"action": "read", "id": id, "wait_ms": undoCallTimeout.Milliseconds()})
		}
		require.False(s.t, r.IsError, r.Shown)
	}
	s.recordCallChanges(job.call)
}
