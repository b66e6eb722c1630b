package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// A replica is a pod of the StatefulSet, as nearly as one machine has it: its own home, and the manifest's arguments and configuration.
type replica struct {
	*fixture
	name, address, metrics string
	server                 *exec.Cmd
}

func newReplica(t *testing.T, number int, tasks string) *replica {
	r := &replica{
		fixture: newFixture(t), name: fmt.Sprint("mcp-runtime-", number),
		address: freeAddress(t, fmt.Sprint("127.0.10.", number+1)), metrics: freeAddress(t, fmt.Sprint("127.0.11.", number+1)),
	}
	r.Write("../config/..data/config.yaml", strings.ReplaceAll(string(manifestFile(t, "config.yaml")), "/tasks", tasks))
	require.NoError(t, os.Symlink("..data/config.yaml", r.Path("../config/config.yaml"))) // as a ConfigMap is mounted
	r.Env = append(r.Env, "MCP_RUNTIME_TOKEN="+testToken)
	r.AddToPath(filepath.Dir(testtools.Path(t, "node")))
	r.start()
	return r
}

func (r *replica) start() {
	var set struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []struct{ Args []string } }
			}
		}
	}
	require.NoError(r.t, json.Unmarshal([]byte(manifests(r.t)["StatefulSet/mcp-runtime"]), &set))
	here := strings.NewReplacer("0.0.0.0:8080", r.address, "0.0.0.0:9090", r.metrics, "/etc/mcp-runtime", r.Path("../config"))
	var arguments []string
	for _, argument := range set.Spec.Template.Spec.Containers[0].Args {
		arguments = append(arguments, here.Replace(argument))
	}
	r.server = r.Start(r.Command(binary, arguments...))
	r.Await(r.name, func() bool { return fetched(nil, "http://"+r.address+"/readyz") == "200 ready\n" })
}

// A router is HAProxy with the deployed configuration, but for its addresses.
type router struct {
	*fixture
	url    string
	groups int
}

func newRouter(f *fixture, replicas []*replica) *router {
	address, config := freeAddress(f.t, "127.0.12.1"), string(manifestFile(f.t, "haproxy.cfg"))
	config = strings.Replace(config, "bind :8080", "bind "+address, 1)
	for _, r := range replicas {
		config = regexp.MustCompile(`"`+r.name+`\..*"`).ReplaceAllString(config, r.address)
	}
	require.NotContains(f.t, config, "cluster.local")
	f.Write("haproxy.cfg", config)
	f.Start(f.Command(testtools.Path(f.t, "haproxy"), "-db", "-f", "haproxy.cfg"))
	f.Await("the router", func() bool { return strings.HasPrefix(fetched(nil, "http://"+address+"/healthz"), "200") })
	return &router{fixture: f, url: "http://" + address + "/mcp"}
}

func (r *router) ask(group string) (status int, _ http.Header) {
	response, err := (&http.Client{Transport: withHeaders{"Mcp-Runtime-Session": group}}).Get(beside(r.url, "/metrics"))
	require.NoError(r.t, err)
	response.Body.Close()
	return response.StatusCode, response.Header
}

func (r *router) replicaOf(group string) string {
	_, header := r.ask(group)
	return header.Get("Mcp-Runtime-Replica")
}

// newGroup returns a name that has not been used, and the replica that it was given, if any.
func (r *router) newGroup() (group, replica string) {
	r.groups++
	group = fmt.Sprint("task-", r.groups)
	return group, r.replicaOf(group)
}

// avoids waits until 40 new groups in a row have gone to other replicas.
func (r *router) avoids(gone *replica) {
	streak := 0
	r.Await("the router to avoid "+gone.name, func() bool {
		streak++
		if _, given := r.newGroup(); given == "" || given == gone.name {
			streak = 0
		}
		return streak == 40
	})
}

// A tenant is a harness's sandbox, and a client that reaches it through the router.
type tenant struct {
	*client
	session string
}

func (r *router) sandboxOn(home *replica, era string) tenant {
	var group string
	r.Await("a group on "+home.name, func() bool {
		var given string
		group, given = r.newGroup()
		return given == home.name
	})
	session := r.dial(group, era).Must("sandbox_create", nil).Session
	return tenant{r.dial(session, era), session}
}

func (r *router) dial(session, era string) *client {
	return r.Dial(r.url, route{Era: era}, map[string]string{"Mcp-Runtime-Session": session})
}

func TestThreeReplicasBehindHAProxy(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	plantBug(f)
	var replicas []*replica
	for number := range 3 {
		replicas = append(replicas, newReplica(t, number, f.Path("~/tasks")))
	}
	router := newRouter(f, replicas)
	assert.Regexp(t, "^400 send the header", fetched(withHeaders{}, router.url))

	var tenants []tenant
	for i, era := range []string{newEra, oldEra, newEra} {
		tenants = append(tenants, router.sandboxOn(replicas[i], era))
		tenants[i].Out("echo " + replicas[i].name + " >mine")
	}
	for i, c := range tenants {
		assert.Equal(t, "200 "+replicas[i].name+"\n", fetched(withHeaders{}, beside(router.url, "/sessions/"+c.session+"/files/mine")))
		assert.Contains(t, fetched(nil, "http://"+replicas[i].metrics+"/metrics"), "\nmcp_runtime_sandboxes 1\n")
	}

	// One is killed while all three are in the middle of a command.
	victim := replicas[0]
	var running sync.WaitGroup
	var results [3]string
	for i, c := range tenants {
		running.Go(func() {
			result, err := c.CallTool(t.Context(), &mcp.CallToolParams{Name: "bash_run", Arguments: args{"command": "echo x >>runs; until [ -e go ]; do sleep 0.02; done; cat mine"}})
			results[i] = fmt.Sprint(asJSON(result), err)
		})
		f.Await("the command to start", func() bool { return !c.Call("fs_read", args{"path": "runs"}).IsError })
	}
	require.NoError(t, victim.server.Process.Kill())
	_ = victim.server.Wait()
	for _, c := range tenants[1:] {
		c.Must("fs_write", args{"path": "go", "content": ""})
	}
	running.Wait()
	assert.Regexp(t, "^null.*(Bad Gateway|EOF)", results[0]) // the second if HAProxy had reused its connection
	assert.Contains(t, results[1], `"stdout":"mcp-runtime-1\n"`)
	assert.Contains(t, results[2], `"stdout":"mcp-runtime-2\n"`)

	router.avoids(victim)
	status, header := router.ask(tenants[0].session)
	assert.Equal(t, "503 5", fmt.Sprint(status, " ", header.Get("Retry-After")), "no other replica may answer for it")
	f.Env = append(f.Env, "MCP_RUNTIME_TOKEN="+testToken)
	checkWinner(f, f.Finish(f.Command(goHarness(t), "-url", router.url, "-workspace", f.Path("~/tasks/lru"), "-task", f.Path("~/harness/task.json"))))

	// It comes back with its volume. Groups that began elsewhere meanwhile stay there.
	placed := map[string]string{}
	for range 20 {
		group, given := router.newGroup()
		placed[group] = given
	}
	victim.start()
	router.sandboxOn(victim, newEra)
	for group, given := range placed {
		assert.Equal(t, given, router.replicaOf(group+".fork"))
	}
	back := router.dial(tenants[0].session, newEra).Run("cat mine runs")
	assert.Equal(t, "mcp-runtime-0\nx\n", back.Stdout, "the command ran once")
	assert.Contains(t, back.Shown, "its server was killed")

	// Another drains: it keeps its sandbox, takes no new one, and stops once that is gone.
	leaving, last := replicas[2], tenants[2]
	terminate(leaving.fixture, leaving.server, "http://"+leaving.address+"/mcp")
	router.avoids(leaving)
	assert.Equal(t, leaving.name, last.Out("cat mine"))
	assert.Positive(t, last.Call("sandbox_create", nil).RetryAfterMS)
	fork := last.Must("sandbox_fork", args{"session": last.session}).Session
	last.Must("sandbox_destroy", args{"session": last.session})
	last.Must("sandbox_destroy", args{"session": fork})
	require.NoError(t, leaving.server.Wait())
}

// Kubernetes sets the setgid bit on a volume, and another user may have put the tasks there.
func TestAPodsVolumesDoNotShowInASandbox(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Write("answer", "committed")
	f.Commit()
	f.Host("chmod g+s ~; echo draft >answer")
	require.NoError(t, filepath.WalkDir(f.Workspace, func(path string, _ os.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, os.Geteuid(), os.Getegid()))
	}))
	sandbox := f.Serve("--harness").Create(args{"ref": "main"})
	assert.Equal(t, "committed 755 755", sandbox.Out("mkdir made; echo $(cat answer) $(stat -c %a . made)"))
}
