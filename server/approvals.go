package server

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-memdb"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/session"
	"mcp-runtime/policy"
)

const (
	approvalTable = "approval"
	// approvalLife is how long a question, and then its answer, stays good.
	approvalLife = 30 * time.Minute
	// maxApprovals is how many may wait in one session.
	maxApprovals = 100
)

// approvals are the questions that wait for a person, and the answers that wait for their call.
type approvals struct{ db *memdb.MemDB }

// An approval never changes once it is in the table.
type approval struct {
	call.Approval
	Digest, SessionID  string
	answered, approved bool

	session     *session.Session
	suggestions []policy.Suggestion
	onApproval  func() error // set if approving acts at once, with no call to repeat
}

func newApprovals() (*approvals, error) {
	index := func(name, field string, unique bool) *memdb.IndexSchema {
		return &memdb.IndexSchema{Name: name, Unique: unique, Indexer: &memdb.StringFieldIndex{Field: field}}
	}
	db, err := memdb.NewMemDB(&memdb.DBSchema{Tables: map[string]*memdb.TableSchema{approvalTable: {
		Name: approvalTable,
		Indexes: map[string]*memdb.IndexSchema{
			"id": index("id", "ID", true), "digest": index("digest", "Digest", true), "session": index("session", "SessionID", false),
		},
	}}})
	return &approvals{db}, err
}

// find returns the approvals that have not expired. In a write transaction it deletes the others.
func find(txn *memdb.Txn, index, value string) (found []*approval) {
	all, _ := txn.Get(approvalTable, index, value) // fails only on a wrong index
	var expired []*approval
	for next := all.Next(); next != nil; next = all.Next() {
		if a := next.(*approval); time.Now().Before(a.Expires) {
			found = append(found, a)
		} else {
			expired = append(expired, a)
		}
	}
	for _, a := range expired {
		_ = txn.Delete(approvalTable, a)
	}
	return found
}

// ask returns the question about a call, adding it if it is new.
func (t *approvals) ask(s *session.Session, digest string, question call.Approval, suggestions []policy.Suggestion, onApproval func() error) (call.Approval, error) {
	txn := t.db.Txn(true)
	defer txn.Commit()
	if earlier := find(txn, "digest", digest); len(earlier) > 0 {
		return earlier[0].Approval, nil
	}
	if len(find(txn, "session", s.ID)) >= maxApprovals {
		return question, fmt.Errorf("this needs approval, but %d approvals are waiting already; ask the user to run `mcp-runtime approve`", maxApprovals)
	}
	question.ID, question.Expires = strings.ToLower(rand.Text()[:8]), time.Now().Add(approvalLife)
	question.Session, question.Workspace = s.Name, s.Workspace
	for _, suggestion := range suggestions {
		question.Choices = append(question.Choices, call.Choice{Kind: string(suggestion.Kind), Label: printable.Line(suggestion.Label)})
	}
	return question, txn.Insert(approvalTable, &approval{
		Approval: question, Digest: digest, SessionID: s.ID, session: s, suggestions: suggestions, onApproval: onApproval,
	})
}

func (t *approvals) isFor(id, digest string) bool {
	found := find(t.db.Txn(false), "id", id)
	return len(found) > 0 && found[0].Digest == digest
}

func (t *approvals) isApproved(digest string) bool {
	found := find(t.db.Txn(false), "digest", digest)
	return len(found) > 0 && found[0].approved
}

// answer takes a person's reply, once.
func (t *approvals) answer(answer call.Answer) error {
	txn := t.db.Txn(true)
	defer txn.Commit()
	found := find(txn, "id", answer.ID)
	if len(found) == 0 || found[0].answered {
		return fmt.Errorf("approval %.20q has expired or been answered; `mcp-runtime approve` lists those that wait", answer.ID)
	}
	a := *found[0]
	if a.onApproval != nil {
		err := txn.Delete(approvalTable, &a)
		if txn.Commit(); err == nil && answer.Approve {
			err = a.onApproval()
		}
		return err
	}
	if answer.Approve && cmp.Or(answer.For, call.Once) != call.Once {
		if err := a.remember(answer); err != nil {
			return err
		}
	}
	a.answered, a.approved, a.Expires = true, answer.Approve, time.Now().Add(approvalLife)
	return txn.Insert(approvalTable, &a)
}

func (a *approval) remember(answer call.Answer) error {
	kind := policy.SuggestionKind(cmp.Or(answer.Kind, string(policy.SuggestNarrow)))
	i := slices.IndexFunc(a.suggestions, func(s policy.Suggestion) bool { return s.Kind == kind })
	switch {
	case answer.For != call.ForSession && answer.For != call.ForProject:
		return fmt.Errorf("an approval holds once, for the session or for the project, not for %.20q", answer.For)
	case i < 0:
		return fmt.Errorf("no %s rule describes this call safely; approve it once instead", kind)
	}
	return a.session.Remember(a.suggestions[i].Rules, answer.For)
}

// use spends the answer to a call, if there is one.
func (t *approvals) use(digest string) (id string, approved, answered bool) {
	txn := t.db.Txn(true)
	defer txn.Commit()
	found := find(txn, "digest", digest)
	if len(found) == 0 || !found[0].answered || txn.Delete(approvalTable, found[0]) != nil {
		return "", false, false
	}
	return found[0].ID, found[0].approved, true
}

// waiting lists a session's open questions.
func (t *approvals) waiting(s *session.Session) (questions []call.Approval) {
	for _, a := range find(t.db.Txn(false), "session", s.ID) {
		if !a.answered {
			questions = append(questions, a.Approval)
		}
	}
	return questions
}

func (t *approvals) drop(s *session.Session) {
	txn := t.db.Txn(true)
	defer txn.Commit()
	_, _ = txn.DeleteAll(approvalTable, "session", s.ID) // fails only on a wrong index
}
