package upstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"mcp-runtime/internal/xdg"
)

const (
	loginVersion = 1
	// refreshPatience bounds a refresh, and so the wait for another process's.
	refreshPatience = 30 * time.Second
)

// A storedLogin is all that a refresh needs.
type storedLogin struct {
	Version      int              `json:"version"`
	ClientID     string           `json:"client_id"`
	ClientSecret string           `json:"client_secret,omitempty"`
	TokenURL     string           `json:"token_url"`
	AuthStyle    oauth2.AuthStyle `json:"auth_style"`
	Resource     string           `json:"resource"`
	Token        oauth2.Token     `json:"token"`
}

// usable is not oauth2's Valid, which would refresh a short-lived token for every call.
func (s storedLogin) usable(rejected string) bool {
	token := s.Token
	return token.AccessToken != "" && token.AccessToken != rejected && (token.Expiry.IsZero() || time.Now().Before(token.Expiry))
}

// A login is an upstream's OAuth tokens, which all of the user's processes share.
type login struct {
	name    string
	path    string // named after the URL too, so that no other address gets the token
	secrets *secrets
	client  *http.Client

	mu     sync.Mutex // guards stored, and is held during a refresh
	stored storedLogin
}

// token returns an access token other than rejected, or "" if the user has not signed in.
func (l *login) token(ctx context.Context, rejected string) (string, error) {
	if l == nil {
		return "", nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stored.usable(rejected) {
		return l.stored.Token.AccessToken, nil
	}
	if _, err := os.Lstat(l.path); errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	err := l.locked(ctx, func() error {
		// Another process may have spent the refresh token that we knew.
		if err := l.read(); err != nil || l.stored.usable(rejected) {
			return err
		}
		return l.refresh(ctx)
	})
	return l.stored.Token.AccessToken, err
}

func (l *login) locked(ctx context.Context, change func() error) error {
	if err := xdg.MakePrivateDurable(filepath.Dir(l.path)); err != nil {
		return err
	}
	for {
		lock, err := xdg.TryLock(l.path + ".lock")
		if err == nil {
			defer lock.Close()
			return change()
		} else if !errors.Is(err, xdg.ErrLocked) || !sleep(ctx, 10*time.Millisecond) {
			return fmt.Errorf("its login: %w", err)
		}
	}
}

func (l *login) read() error {
	file, err := xdg.Open(l.path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	var stored storedLogin
	if data, err := io.ReadAll(file); err != nil || json.Unmarshal(data, &stored) != nil || stored.Version != loginVersion {
		return l.expired("cannot be read")
	}
	l.adopt(stored)
	return nil
}

func (l *login) adopt(stored storedLogin) {
	l.stored = stored
	l.secrets.add(stored.Token.AccessToken, stored.Token.RefreshToken, stored.ClientSecret)
}

func (l *login) write(stored storedLogin) error {
	stored.Version = loginVersion
	l.adopt(stored)
	return xdg.WriteJSON(l.path, stored)
}

func (l *login) expired(how string) error {
	return fmt.Errorf("its login %s; the user can sign in with `mcp-runtime login %s`", how, l.name)
}

// refresh leaves the stored tokens alone if it fails, since the failure may pass.
func (l *login) refresh(ctx context.Context) error {
	stored := l.stored
	if stored.Token.RefreshToken == "" {
		return l.expired("has expired")
	}
	// Giving up half way would lose the new refresh token, with the old one spent.
	ctx, cancel := context.WithTimeout(context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, l.client), refreshPatience)
	defer cancel()
	// oauth2's own refresh cannot name the resource, which MCP requires.
	token, err := (&clientcredentials.Config{
		ClientID: stored.ClientID, ClientSecret: stored.ClientSecret, TokenURL: stored.TokenURL, AuthStyle: stored.AuthStyle,
		EndpointParams: url.Values{"grant_type": {"refresh_token"}, "refresh_token": {stored.Token.RefreshToken}, "resource": {stored.Resource}},
	}).Token(ctx)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && (refusal.ErrorCode == "invalid_grant" || refusal.ErrorCode == "invalid_client") {
		return l.expired("has expired")
	} else if err != nil {
		return fmt.Errorf("its login could not be refreshed just now, and is kept: %.300s", l.secrets.hide(err.Error()))
	}
	token.RefreshToken = cmp.Or(token.RefreshToken, stored.Token.RefreshToken)
	stored.Token = *token
	return l.write(stored)
}
