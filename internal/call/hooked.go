package call

import "time"

// Hooked is what a client's hook knows about a call of the client's own shell or file tools.
type Hooked struct {
	Dir      string       // the client's current folder
	ReadOnly bool         // the client is in plan mode
	Rules    []ClientRule // hold beside ours: the stricter decision wins
	Guarded  []string     // files and folders outside the workspace that the client may not edit unasked

	// Foresee judges the call and runs nothing. An allowed call has an empty result.
	Foresee bool
	// ClientAsks says that the client can put a question to the user itself.
	ClientAsks bool
	// Pass is an [Approval]'s, once the user has said yes to the client.
	Pass string
	// Yield is how long a command may keep others waiting before it goes on as a job. Zero means to its end.
	Yield time.Duration
}

// A ClientRule is one of the user's rules for shell commands, from the client's own settings.
type ClientRule struct {
	Pattern string // as in our bash rules
	Effect  ClientEffect
	File    string
}

// A ClientEffect is what a [ClientRule] does to the commands that match it.
type ClientEffect int

// The effects.
const (
	ClientDeny        ClientEffect = iota // and asks about a command that might match
	ClientDenyIfPlain                     // lets pass what cannot be told before it runs
	ClientAsk
)

// The tools that stand for the client's own file tools. Only a hook can call them.
const (
	ClientRead   = "client_read"
	ClientEdit   = "client_edit"   // is about to happen
	ClientEdited = "client_edited" // has happened, or has failed
)

// AfterClientEdit bounds the steps that follow a client's edit, for which its hook waits.
const AfterClientEdit = 45 * time.Second

// ClientFiles are the arguments of those tools.
type ClientFiles struct {
	Tool  string   `json:"tool"`            // ours that does the same, by whose rules the call is judged
	Paths []string `json:"paths"`           // on the host, with links resolved
	Patch string   `json:"patch,omitempty"` // for the person who is asked, where the client cannot ask
	Text  string   `json:"text,omitempty"`  // what an edit without a Patch is about to write, for plugins
}
