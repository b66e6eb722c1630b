package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var kubernetesPrograms = flag.String("kubernetes", "", "a folder with etcd, kube-apiserver and kubectl: also apply the manifests to a real API server")

// applyToAPIServer checks what types cannot: the kustomization, rules between fields, and Pod Security. There is no node, so no pod runs.
func applyToAPIServer(t *testing.T) {
	f := fixtureFor(t, os.Geteuid())
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	encoded, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)
	f.Write("key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: encoded})))
	f.Write("tokens", testToken+",admin,1,system:masters\n")
	command := func(program string, args ...string) *exec.Cmd {
		return f.Command(filepath.Join(*kubernetesPrograms, program), args...)
	}
	store, peers, api := "http://"+freeAddress(t, "127.0.9.2"), "http://"+freeAddress(t, "127.0.9.3"), freeAddress(t, "127.0.9.4")
	host, port, _ := strings.Cut(api, ":")
	f.Start(command("etcd", "--listen-client-urls", store, "--advertise-client-urls", store, "--listen-peer-urls", peers))
	f.Start(command("kube-apiserver", "--etcd-servers", store, "--bind-address", host, "--secure-port", port, "--advertise-address", host,
		"--endpoint-reconciler-type=none", "--cert-dir=certificates", "--token-auth-file=tokens", "--service-cluster-ip-range=10.0.0.0/24",
		"--service-account-issuer=https://issuer.example", "--service-account-key-file=key", "--service-account-signing-key-file=key"))
	kubectl := func(stdin string, args ...string) outcome {
		cmd := command("kubectl", append([]string{"--server=https://" + api, "--certificate-authority=certificates/apiserver.crt", "--token", testToken, "--namespace=mcp-runtime"}, args...)...)
		cmd.Stdin = strings.NewReader(stdin)
		return f.Finish(cmd)
	}
	f.Await("the API server", func() bool { return kubectl("", "get", "--raw=/readyz").Code == 0 })
	dir, err := filepath.Abs(manifestsDir)
	require.NoError(t, err)
	applied := kubectl("", "apply", "--validate=strict", "--warnings-as-errors", "--kustomize", dir)
	require.Zero(t, applied.Code, applied.Stderr)
	t.Log(applied.Stdout)

	require.Zero(t, kubectl("", "create", "serviceaccount", "default").Code)
	spec := kubectl("", "get", "statefulset/mcp-runtime", "--output=jsonpath={.spec.template.spec}").Stdout
	// As its controller would make it.
	pod := `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p"},"spec":` +
		strings.Replace(spec, `"volumes":[`, `"volumes":[{"name":"state","persistentVolumeClaim":{"claimName":"state"}},`, 1) + "}"
	create := func(pod string) outcome {
		return kubectl(pod, "create", "--dry-run=server", "--output=json", "--filename=-")
	}
	created := create(pod)
	assert.Regexp(t, `(?s)"procMount": "Unmasked".*"hostUsers": false`, created.Stdout, created.Stderr)
	assert.Contains(t, create(strings.Replace(pod, `"hostUsers":false`, `"hostUsers":true`, 1)).Stderr, "hostUsers")
	require.Zero(t, kubectl("", "label", "--overwrite", "namespace/mcp-runtime", "pod-security.kubernetes.io/enforce=baseline").Code)
	f.Await("the baseline level to refuse the pod", func() bool { return strings.Contains(create(pod).Stderr, "violates PodSecurity") })
}

// Start runs cmd until the test ends.
func (f *fixture) Start(cmd *exec.Cmd) *exec.Cmd {
	require.NoError(f.t, cmd.Start())
	f.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd
}
