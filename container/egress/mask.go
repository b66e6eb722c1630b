package egress

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// shortestSecret keeps a value such as "1" from being masked wherever it happens to stand.
const shortestSecret = 6

func (s Secret) texts() []string {
	return slices.DeleteFunc(append([]string{s.Value}, s.Parts...), func(text string) bool {
		return len(text) < shortestSecret || strings.Trim(text, "*") == ""
	})
}

// maskError is for errors that quote a malformed answer.
func maskError(err error, secret Secret) error {
	if slices.ContainsFunc(secret.texts(), func(text string) bool { return strings.Contains(err.Error(), text) }) {
		return errors.New("its answer is malformed, and repeats the credential")
	}
	return err
}

// mask overwrites a secret that an answer repeats. Lengths stay as they are.
func mask(response *http.Response, secret Secret) {
	masker := &masker{ReadCloser: response.Body}
	for _, text := range secret.texts() {
		masker.secrets = append(masker.secrets, []byte(text))
		for _, values := range response.Header {
			for i := range values {
				values[i] = strings.ReplaceAll(values[i], text, strings.Repeat("*", len(text)))
			}
		}
	}
	if masker.secrets != nil {
		masker.response, response.Body = response, masker
	}
}

// A masker holds back only what may turn out to be the start of a secret, so streams keep flowing.
type masker struct {
	io.ReadCloser
	response *http.Response
	secrets  [][]byte
	pending  []byte
	ready    int // how much of pending may go
	err      error
}

func (m *masker) Read(p []byte) (int, error) {
	for m.ready == 0 && len(p) > 0 {
		if m.err != nil {
			m.response.Trailer = nil
			return 0, m.err
		}
		var n int
		n, m.err = m.ReadCloser.Read(p)
		m.pending = append(m.pending, p[:n]...)
		m.scan()
	}
	n := copy(p, m.pending[:m.ready])
	m.pending, m.ready = m.pending[n:], m.ready-n
	return n, nil
}

func (m *masker) scan() {
	m.ready = len(m.pending)
	for _, secret := range m.secrets {
		for at := bytes.Index(m.pending, secret); at >= 0; at = bytes.Index(m.pending, secret) {
			copy(m.pending[at:], bytes.Repeat([]byte("*"), len(secret)))
		}
	}
	for _, secret := range m.secrets {
		for at := max(0, len(m.pending)-len(secret)+1); at < m.ready && m.err == nil; at++ {
			if bytes.HasPrefix(secret, m.pending[at:]) {
				m.ready = at
			}
		}
	}
}
