package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"mcp-runtime/internal/testtools"
)

const manifestsDir = "../../deploy/kubernetes"

func manifestFile(t *testing.T, name string) []byte {
	data, err := os.ReadFile(filepath.Join(manifestsDir, name))
	require.NoError(t, err)
	return data
}

// manifests returns every object that the kustomization lists, as JSON under KIND/NAME.
func manifests(t *testing.T) map[string]string {
	var kustomization struct{ Resources []string }
	require.NoError(t, yaml.Unmarshal(manifestFile(t, "kustomization.yaml"), &kustomization))
	objects := map[string]string{}
	for _, name := range kustomization.Resources {
		for decoder := yaml.NewDecoder(bytes.NewReader(manifestFile(t, name))); ; {
			var object args
			err := decoder.Decode(&object)
			if errors.Is(err, io.EOF) {
				break
			}
			require.NoError(t, err, name)
			objects[object["kind"].(string)+"/"+object["metadata"].(args)["name"].(string)] = asJSON(object)
		}
	}
	return objects
}

// kubernetesTypes returns a schema for {"APIVERSION/KIND": OBJECT}, from the description that Kubernetes
// generates from its Go types. Compiling those would take minutes. Like the API server, it refuses unknown fields.
func kubernetesTypes(t *testing.T) *jsonschema.Resolved {
	data, err := os.ReadFile(testtools.Installed(t, "openapi", "k8s.io/kubernetes") + "/swagger.json")
	require.NoError(t, err)
	var api struct{ Definitions map[string]*jsonschema.Schema }
	require.NoError(t, json.Unmarshal(data, &api))
	nothing := func() *jsonschema.Schema { return &jsonschema.Schema{Not: new(jsonschema.Schema)} }
	root := &jsonschema.Schema{Definitions: api.Definitions, Properties: map[string]*jsonschema.Schema{}, AdditionalProperties: nothing()}
	for name, definition := range api.Definitions {
		if definition.Properties != nil {
			definition.AdditionalProperties = nothing()
		} else if definition.Format == "int-or-string" {
			definition.Type, definition.Types = "", []string{"integer", "string"}
		}
		kinds, _ := definition.Extra["x-kubernetes-group-version-kind"].([]any)
		for _, kind := range kinds {
			kind := kind.(args)
			root.Properties[path.Join(kind["group"].(string), kind["version"].(string), kind["kind"].(string))] = &jsonschema.Schema{Ref: "#/definitions/" + name}
		}
	}
	resolved, err := root.Resolve(nil)
	require.NoError(t, err)
	return resolved
}

func TestTheManifestsFitTheKubernetesAPI(t *testing.T) {
	t.Parallel()
	types := kubernetesTypes(t)
	check := func(text string) error {
		var object args
		require.NoError(t, json.Unmarshal([]byte(text), &object))
		return types.Validate(args{object["apiVersion"].(string) + "/" + object["kind"].(string): object})
	}
	objects := manifests(t)
	for name, object := range objects {
		assert.NoError(t, check(object), name)
	}
	for right, wrong := range map[string]string{
		`"hostUsers"`: `"hostUser"`, `"replicas":3`: `"replicas":"3"`, `"apps/v1"`: `"apps/v1beta1"`, `"maxSkew":1,`: ``,
	} {
		assert.Error(t, check(strings.Replace(objects["StatefulSet/mcp-runtime"], right, wrong, 1)), right)
	}
	if *kubernetesPrograms != "" {
		applyToAPIServer(t)
	}
}
