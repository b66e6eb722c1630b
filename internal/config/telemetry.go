package config

import (
	"net/url"

	"go.yaml.in/yaml/v4"
)

// Telemetry says where traces and metrics go. Without an endpoint, nowhere.
type Telemetry struct {
	Endpoint string            `json:"endpoint,omitempty"` // of OTLP over HTTP, without /v1/traces
	Headers  map[string]string `json:"-"`                  // may hold ${VARIABLES}
}

func (d *decoder) telemetry(t *Telemetry) func(*yaml.Node) {
	return func(node *yaml.Node) {
		d.fields(node, fields{"endpoint": &t.Endpoint, "headers": d.table(&t.Headers)})
		if address, err := url.Parse(t.Endpoint); d.Workspace != "" {
			d.fail(node, "a project cannot say where telemetry goes; move this to the user's configuration")
		} else if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
			d.fail(valueOf(node, "endpoint"), "expected the endpoint of OTLP over HTTP, as in http://localhost:4318")
		}
	}
}
