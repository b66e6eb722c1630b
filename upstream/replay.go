package upstream

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/rawjson"
)

// A Replay answers for every upstream from a recording. None is started or reached.
type Replay struct {
	offers   map[string][]recorded
	answers  map[question]*answers
	recorded map[string]bool // the sessions' names

	mu        sync.Mutex // guards the rest
	followers map[string]*follower
	followed  map[string]int // by recorded session
}

// A question is the same for equal calls, however their JSON is spelt.
type question [sha256.Size]byte

func (r recorded) question() question {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %s", r.Upstream, r.Method, rawjson.Canonical(r.Params)))
}

// answers are those to one question, in order.
type answers struct {
	sessions []string
	to       map[string][]recorded
}

// A follower is a session of the replay. It goes through one recorded session's
// answers, so that what it is told does not depend on how fast the others are.
type follower struct {
	model string
	asked map[question]int
}

// OpenReplay reads a whole recording.
func OpenReplay(path string) (*Replay, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := readRecording(file)
	if err != nil {
		return nil, err
	}
	return parseReplay(path, data)
}

func parseReplay(name string, data []byte) (*Replay, error) {
	r := &Replay{offers: map[string][]recorded{}, answers: map[question]*answers{}, recorded: map[string]bool{}, followers: map[string]*follower{}, followed: map[string]int{}}
	for line, err := range recordedIn(name, data) {
		if err != nil {
			return nil, err
		} else if line.Kind == kindOffer {
			r.offers[line.Upstream] = append(r.offers[line.Upstream], line)
			continue
		}
		q := line.question()
		if r.answers[q] == nil {
			r.answers[q] = &answers{to: map[string][]recorded{}}
		}
		known := r.answers[q]
		if known.to[line.Session] == nil {
			known.sessions = append(known.sessions, line.Session)
		}
		known.to[line.Session], r.recorded[line.Session] = append(known.to[line.Session], line), true
	}
	return r, nil
}

// Upstreams returns the names of those that were recorded.
func (r *Replay) Upstreams() []string { return slices.Sorted(maps.Keys(r.offers)) }

// next returns the answers that a session has to go by, and how many of them it has had.
func (r *Replay) next(session string, q question) (all []recorded, had int) {
	known := r.answers[q]
	if known == nil {
		return nil, 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.followers[session]
	if f == nil {
		f = &follower{model: session, asked: map[question]int{}}
		if !r.recorded[session] {
			f.model = slices.MinFunc(known.sessions, func(a, b string) int { return r.followed[a] - r.followed[b] })
		}
		r.followers[session] = f
		r.followed[f.model]++
	}
	if all = known.to[f.model]; all == nil {
		all = known.to[known.sessions[0]]
	}
	f.asked[q]++
	return all, f.asked[q] - 1
}

func (r *Replay) answer(tool *Tool, asked recorded) (call.Relayed, error) {
	all, had := r.next(asked.Session, asked.question())
	switch {
	case all == nil:
		return call.Relayed{}, fmt.Errorf("this run is a replay, and the recording has no call of %s with these arguments; nothing was sent", tool.Name)
	case had >= len(all) && !tool.ReadOnly:
		return call.Relayed{}, fmt.Errorf("this run is a replay, and the recording has no further call of %s with these arguments, after %d; nothing was sent", tool.Name, len(all))
	}
	answer := all[min(had, len(all)-1)]
	if answer.Failure != "" {
		return call.Relayed{}, errors.New(answer.Failure)
	} else if answer.Error != nil {
		return call.Relayed{Error: answer.Error}, nil
	}
	result, err := rawjson.Parse(answer.Result)
	if answer.Wrote {
		result = withAdvice(result, "This is a replay. The recorded call wrote to the workspace, and this one has not.")
	}
	return call.Relayed{Result: tool.server.asResult(result)}, err
}

// isReplayed is false for a plugin, which is part of the runtime and runs as ever.
func (s *server) isReplayed() bool { return s.hub.options.Replay != nil && s.entry.Plugin == nil }

// silence is the transport of a replayed upstream.
type silence struct{}

func (silence) send(context.Context, outgoing) error { return errors.New("this run is a replay") }
func (silence) close()                               {}

func (i *instance) openReplayed() (*link, error) {
	if i.hub.options.Replay.offers[i.name] == nil {
		return nil, errors.New("this run is a replay, and the recording has nothing from it")
	}
	c := &conn{transport: silence{}, version: "replay", pending: map[int64]*pending{}}
	c.life, c.end = context.WithCancelCause(i.life)
	return &link{conn: c}, nil
}

// offerRecorded offers all that the upstream offered at any time. The pins were
// applied when it was recorded, and a recording must not set any.
func (s *server) offerRecorded() {
	var all recorded
	for _, o := range s.hub.options.Replay.offers[s.name] {
		all.Tools, all.Prompts = append(all.Tools, o.Tools...), append(all.Prompts, o.Prompts...)
		all.Resources, all.Templates = append(all.Resources, o.Resources...), append(all.Templates, o.Templates...)
		all.HasResources = all.HasResources || o.HasResources
	}
	var texts [][]byte
	for _, tool := range latestOf(all.Tools, "name") {
		texts = append(texts, tool.JSON())
	}
	tools, problems := checkTools(texts)
	s.changeOffer(func(o *offer) {
		o.live, o.offered, o.tools, o.hasResources = true, tools, tools, all.HasResources
		o.prompts, o.resources, o.templates = latestOf(all.Prompts, "name"), latestOf(all.Resources, "uri"), latestOf(all.Templates, "uriTemplate")
		o.report("tools/list", problems...)
	})
	s.hub.changed(toolsChanged, promptsChanged, resourcesChanged)
}

// latestOf keeps the last entry for each id, in the place of the first.
func latestOf(entries []json.RawMessage, id string) (latest []rawjson.Object) {
	places := map[string]int{}
	for _, entry := range entries {
		object, _ := rawjson.Parse(entry)
		if place, seen := places[object.Text(id)]; seen {
			latest[place] = object
		} else if object.Text(id) != "" {
			places[object.Text(id)], latest = len(latest), append(latest, object)
		}
	}
	return latest
}
