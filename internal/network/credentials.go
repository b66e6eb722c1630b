package network

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"unicode"

	"mcp-runtime/container/egress"
	"mcp-runtime/internal/config"
)

type credential struct {
	key    string
	secret egress.Secret
	err    error
}

func expandCredentials(configured map[string]config.Credential) (list []credential) {
	for key, c := range configured {
		expanded := credential{key: key, secret: egress.Secret{Header: c.Header}}
		for rest := c.Value; rest != ""; {
			text, reference, _ := strings.Cut(rest, "${")
			name, after, closed := strings.Cut(reference, "}")
			if !closed {
				expanded.secret.Value += rest
				break
			}
			value := os.Getenv(name)
			if value == "" {
				expanded.err = fmt.Errorf("its credential needs the variable %s, which mcp-runtime was started without", name)
			}
			expanded.secret.Value += text + value
			expanded.secret.Parts, rest = append(expanded.secret.Parts, value), after
		}
		if words := strings.Fields(expanded.secret.Value); len(words) > 1 {
			expanded.secret.Parts = append(expanded.secret.Parts, words[len(words)-1]) // after "Bearer"
		}
		if strings.ContainsFunc(expanded.secret.Value, unicode.IsControl) {
			expanded.err = errors.New("its credential holds a line break or another control character")
		}
		list = append(list, expanded)
	}
	return list
}

// credentialSites returns the requests to an endpoint that get a header. One
// crosses the network in the clear only if its key says http://.
func (n *Network) credentialSites(to egress.Endpoint) (sites []*egress.Site, err error) {
	for _, c := range n.credentials {
		keys := []string{c.key}
		if !strings.Contains(c.key, "://") {
			keys = []string{"https://" + c.key}
			if to.Host == egress.Localhost {
				keys = append(keys, "http://"+c.key)
			}
		}
		for _, key := range keys {
			if u, err := url.Parse(key); err == nil && egress.EndpointOf(u) == to {
				if c.err != nil {
					return nil, c.err
				}
				sites = append(sites, &egress.Site{URL: u, Secret: c.secret})
			}
		}
	}
	return sites, nil
}

func rootURL(scheme string, to egress.Endpoint) *url.URL {
	return &url.URL{Scheme: scheme, Host: to.String()}
}
