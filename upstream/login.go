package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"mcp-runtime/internal/config"
)

// loginPatience is how long a person has to sign in.
const loginPatience = 10 * time.Minute

// signable returns the remote of an upstream that can have a login.
func (h *Hub) signable(name string) (*server, *remote, error) {
	s, err := h.named(name)
	switch {
	case err != nil:
		return nil, nil, err
	case s.entry.URL == "":
		return nil, nil, fmt.Errorf("%s is a program, which has no login; give it a token under env", name)
	}
	r, err := s.remote()
	if err == nil && r.login == nil {
		err = fmt.Errorf("%s has an Authorization header, which is used instead; remove that first", name)
	}
	return s, r, err
}

// Logout forgets an upstream's tokens.
func (h *Hub) Logout(ctx context.Context, name string) error {
	_, r, err := h.signable(name)
	if err != nil {
		return err
	}
	if err := r.login.locked(ctx, func() error { return os.Remove(r.login.path) }); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Login signs the user in to an upstream by OAuth, with PKCE. visit shows them the address to open.
func (h *Hub) Login(ctx context.Context, name string, visit func(address string)) error {
	s, r, err := h.signable(name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, loginPatience, errors.New("nobody signed in; try again"))
	defer cancel()
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(s.entry.OAuth.Port))
	if err != nil {
		return fmt.Errorf("%w; choose another oauth.port", err)
	}
	defer listener.Close()

	var resource string
	settings := clientSettings(s.entry.OAuth, "http://"+listener.Addr().String()+"/callback")
	settings.AuthorizationCodeFetcher = func(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
		address, err := url.Parse(args.URL)
		if err != nil || address.Scheme != "https" && address.Scheme != "http" {
			return nil, errors.New("its authorization server gave an address that is no web page")
		}
		resource = address.Query().Get("resource")
		return awaitRedirect(ctx, listener, address.Query().Get("state"), func() { visit(address.String()) })
	}
	settings.NewTokenSource = func(_ context.Context, client *oauth2.Config, token *oauth2.Token) (oauth2.TokenSource, error) {
		return oauth2.StaticTokenSource(token), r.login.locked(ctx, func() error {
			return r.login.write(storedLogin{
				ClientID: client.ClientID, ClientSecret: client.ClientSecret, TokenURL: client.Endpoint.TokenURL, AuthStyle: client.Endpoint.AuthStyle,
				Resource: resource, Token: *token,
			})
		})
	}
	handler, err := auth.NewAuthorizationCodeHandler(settings)
	if err != nil {
		return err
	}
	challenge, err := r.challenge(ctx, s.entry.Transport)
	if err == nil {
		defer challenge.Body.Close()
		err = handler.Authorize(ctx, challenge.Request, challenge)
	}
	if err != nil {
		return fmt.Errorf("sign in to %s: %w", name, h.secrets.hideInError(err))
	}
	return nil
}

func clientSettings(entry config.OAuth, redirect string) *auth.AuthorizationCodeHandlerConfig {
	settings := &auth.AuthorizationCodeHandlerConfig{RedirectURL: redirect, RequestRefreshToken: true, AcceptUnadvertisedIss: true}
	if entry.Scopes != nil {
		settings.ScopeFilter = func([]string) []string { return slices.Clone(entry.Scopes) }
	}
	if entry.ClientID == "" {
		settings.DynamicClientRegistrationConfig = &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{
			ClientName: "mcp-runtime", RedirectURIs: []string{redirect}, TokenEndpointAuthMethod: "none",
			GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
		}}
		return settings
	}
	settings.PreregisteredClient = &oauthex.ClientCredentials{ClientID: entry.ClientID}
	if entry.ClientSecret != "" {
		settings.PreregisteredClient.ClientSecretAuth = &oauthex.ClientSecretAuth{ClientSecret: entry.ClientSecret}
	}
	return settings
}

// challenge returns the answer to a request without a token, which says where to sign in.
func (r *remote) challenge(ctx context.Context, transport string) (*http.Response, error) {
	method, body := http.MethodPost, envelope([]byte("1"), "ping", "params", nil)
	if transport == config.TransportSSE {
		method, body = http.MethodGet, nil
	}
	request, err := http.NewRequestWithContext(ctx, method, r.url.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	maps.Copy(request.Header, r.header)
	response, err := r.client.Do(request)
	if err == nil {
		response.Body.Close() // a stream might never end
		response.Body, response.Request = http.NoBody, request
	}
	return response, err
}

// awaitRedirect ignores a request with another state, which any page could make.
func awaitRedirect(ctx context.Context, listener net.Listener, state string, visit func()) (*auth.AuthorizationResult, error) {
	redirects := make(chan url.Values, 1)
	server := &http.Server{ReadHeaderTimeout: brief, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Query().Get("state") != state {
			http.Error(w, "This is not the sign-in that mcp-runtime is waiting for.", http.StatusBadRequest)
			return
		}
		fmt.Fprintln(w, "You can close this page and return to the terminal.")
		select {
		case redirects <- req.URL.Query():
		default:
		}
	})}
	go server.Serve(listener) //nolint:errcheck // ends with Shutdown
	defer func() {
		ctx, cancel := context.WithTimeout(ctx, brief/4)
		defer cancel()
		_ = server.Shutdown(ctx) // lets the page finish
	}()
	visit()
	select {
	case query := <-redirects:
		if query.Get("code") == "" {
			return nil, fmt.Errorf("it was refused: %.100s %.300s", query.Get("error"), query.Get("error_description"))
		}
		return &auth.AuthorizationResult{Code: query.Get("code"), State: state, Iss: query.Get("iss")}, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
