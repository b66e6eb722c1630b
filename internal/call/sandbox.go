package call

import "time"

// A Naming is how a request came by its session's name.
type Naming int

// The ways.
const (
	ByDefault Naming = iota // the server's flag, the client's own key, or the connection
	ByHeader
	ByToken // which opens no other
)

// Harness is what the sandbox_* tools add to a [Result].
type Harness struct {
	Token        string    `json:"token,omitempty"` // opens Session and no other; in no text, so in no history
	Snapshot     string    `json:"snapshot,omitempty"`
	Sandbox      *Sandbox  `json:"sandbox,omitempty"`
	Sandboxes    []Sandbox `json:"sandboxes,omitzero"`
	Snapshots    []Sandbox `json:"snapshots,omitzero"`
	Files        int       `json:"files,omitempty"` // moved in or out
	Bytes        int64     `json:"bytes,omitempty"`
	RetryAfterMS int       `json:"retry_after_ms,omitempty"` // the server is full
}

// A Sandbox describes a harness's session or snapshot.
type Sandbox struct {
	Session   string    `json:"session,omitempty"`
	Snapshot  string    `json:"snapshot,omitempty"`
	State     string    `json:"state"` // running, stopped or destroyed; stored for a snapshot
	Workspace string    `json:"workspace"`
	Commit    string    `json:"commit,omitempty"`
	Image     string    `json:"image,omitempty"` // with its digest
	Agent     string    `json:"agent"`
	Created   time.Time `json:"created"`
}
