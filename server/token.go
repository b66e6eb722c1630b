package server

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/xdg"
)

// TokenVariable holds the bearer token, if the user chooses it.
const TokenVariable = "MCP_RUNTIME_TOKEN"

// Token returns the bearer token and where it came from. The first call makes and stores one.
func Token(dirs xdg.Dirs) (token, source string, err error) {
	if token := strings.TrimSpace(os.Getenv(TokenVariable)); token != "" {
		return token, "$" + TokenVariable, nil
	}
	if err := xdg.MakePrivateDurable(dirs.State); err != nil {
		return "", "", err
	}
	// The file is the bare token, so that scripts can cat it.
	path := filepath.Join(dirs.State, "token")
	if _, err := os.Lstat(path); err != nil {
		// By a link, so that two servers starting at once agree.
		fresh := path + "." + rand.Text()
		defer os.Remove(fresh)
		if err := errors.Join(hostfile.Write(fresh, []byte(rand.Text()+rand.Text()+"\n")), os.Link(fresh, path)); err != nil && !errors.Is(err, os.ErrExist) {
			return "", "", err
		}
	}
	file, err := xdg.Open(path, os.O_RDONLY)
	if err != nil {
		return "", "", err
	}
	defer file.Close()
	data, err := io.ReadAll(file)
	if token = strings.TrimSpace(string(data)); err == nil && token == "" {
		err = fmt.Errorf("%s is empty; delete it to get a new token", path)
	}
	return token, path, err
}

// RequireToken lets everything through if token is empty.
func RequireToken(token string, next http.Handler) http.Handler {
	if token == "" {
		return next
	}
	wanted := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		scheme, value, _ := strings.Cut(req.Header.Get("Authorization"), " ")
		if given := sha256.Sum256([]byte(value)); !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(given[:], wanted[:]) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send the header `Authorization: Bearer TOKEN`; the server said at its start where the token is", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, req)
	})
}
