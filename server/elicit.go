package server

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/xdg"
)

// DefaultAskTimeout is how long a client has to answer an elicitation. The approval can be given by other means after that.
const DefaultAskTimeout = 2 * time.Minute

const (
	approvalInput = "approval"
	// maxElicited is the most that a client's dialog can be trusted to show whole.
	maxElicited = 16 << 10
)

// An asker puts approvals to a person through the client.
type asker struct {
	key     []byte // signs requestState
	timeout time.Duration
}

func newAsker(timeout time.Duration) *asker {
	return &asker{key: []byte(rand.Text()), timeout: cmp.Or(timeout, DefaultAskTimeout)}
}

// approvalRequests returns the inputRequests for a result that waits for approval, or else nil.
func approvalRequests(result call.Result) []byte {
	if result.Refusal == nil || result.Question == nil || len(result.Question.Details) > maxElicited {
		return nil
	}
	requests, _ := json.Marshal(mcp.InputRequestMap{approvalInput: approvalForm(result.Question)}) // holds only text
	return requests
}

func approvalForm(question *call.Approval) *mcp.ElicitParams {
	// A required field, since some clients accept a form without fields by themselves.
	schema := &jsonschema.Schema{Type: "object", Required: []string{"approve"}, PropertyOrder: []string{"approve"}, Properties: map[string]*jsonschema.Schema{
		"approve": {Type: "boolean", Title: "Approve"},
	}}
	if len(question.Choices) > 0 {
		rule := &jsonschema.Schema{Type: "string", Title: "What to remember"}
		for _, choice := range question.Choices {
			rule.Enum = append(rule.Enum, choice.Kind)
			rule.Description += choice.Kind + ": " + choice.Label + ". "
		}
		schema.Properties["for"] = &jsonschema.Schema{Type: "string", Title: "For how long", Enum: []any{call.Once, call.ForSession, call.ForProject}, Default: json.RawMessage(`"once"`)}
		schema.Properties["remember"] = rule
		schema.PropertyOrder = append(schema.PropertyOrder, "for", "remember")
	}
	return &mcp.ElicitParams{Mode: "form", Message: question.Details, RequestedSchema: schema}
}

func showsForms(client call.Client) bool {
	modes := client.Capabilities.Object("elicitation")
	return modes != nil && (modes.Get("form") != nil || modes.Get("url") == nil)
}

// stateFor returns the requestState that a new client must bring back with its answer.
func (a *asker) stateFor(question *call.Approval, request call.Request) string {
	claim := question.ID + "." + strconv.FormatInt(question.Expires.Unix(), 10)
	return claim + "." + a.sign(claim, request)
}

// sign binds a claim to the caller, the session and the tool. The approval
// itself is bound to the arguments, and is spent by its first use.
func (a *asker) sign(claim string, request call.Request) string {
	mac := hmac.New(sha256.New, a.key)
	mac.Write([]byte(xdg.Key(claim, request.Session.Caller, request.Session.Name, request.Tool)))
	return hex.EncodeToString(mac.Sum(nil))
}

// answerIn returns the answer that a repeated call brings, if we asked for it.
func (a *asker) answerIn(state string, responses rawjson.Object, request call.Request) *call.Answer {
	parts := strings.Split(state, ".")
	if len(parts) != 3 {
		return nil
	}
	expires, _ := strconv.ParseInt(parts[1], 10, 64)
	if time.Now().Unix() > expires || !hmac.Equal([]byte(parts[2]), []byte(a.sign(parts[0]+"."+parts[1], request))) {
		return nil
	}
	return answerOf(parts[0], responses)
}

// answerOf reads a filled-in [approvalForm]. Declining is no answer: headless clients do that unseen.
func answerOf(id string, responses rawjson.Object) *call.Answer {
	response := responses.Object(approvalInput)
	form := response.Object("content")
	approve := string(form.Get("approve"))
	if response.Text("action") != "accept" || approve != "true" && approve != "false" {
		return nil
	}
	return &call.Answer{ID: id, Approve: approve == "true", For: form.Text("for"), Kind: form.Text("remember")}
}
