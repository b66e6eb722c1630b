package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"mcp-runtime/server"
)

// defaultDrain leaves time to save the sessions within the 30 s that Kubernetes gives by default.
const defaultDrain = 25 * time.Second

// httpFlags are those of `serve` that go with --http.
type httpFlags struct {
	address, metrics string
	noAuth           bool
	drain            time.Duration
	drainSandboxes   bool
}

func (h *httpFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&h.address, "http", "", "serve /mcp at this `address`; :PORT means loopback")
	flags.BoolVar(&h.noAuth, "no-auth", false, "ask for no bearer token (loopback only)")
	flags.StringVar(&h.metrics, "metrics", "", "also serve /metrics, with no token, at this `address`")
	flags.DurationVar(&h.drain, "drain", defaultDrain, "how long running calls may go on after SIGTERM")
	flags.BoolVar(&h.drainSandboxes, "drain-sandboxes", false, "with --harness, spend that time serving the open sandboxes until none is left")
}

func (h *httpFlags) check() error {
	if h.address == "" && (h.noAuth || h.metrics != "" || h.drain != defaultDrain || h.drainSandboxes) {
		return errors.New("--no-auth, --metrics and --drain go with --http")
	}
	return nil
}

func listen(flag, address string) (net.Listener, error) {
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; give %s a free HOST:PORT or :PORT, such as :8080", err, flag)
	}
	return listener, nil
}

func (h *httpFlags) serve(ctx context.Context, runtime *server.Runtime, options server.Options) (err error) {
	token, access := "", "with no token"
	if !h.noAuth {
		if token, access, err = server.Token(options.Dirs); err != nil {
			return err
		}
		access = "with the bearer token in " + access
	}
	listener, err := listen("--http", h.address)
	if err != nil {
		return err
	}
	defer listener.Close()
	ctx, stop := h.afterDrain(ctx, runtime)
	defer stop()
	servers, ctx := errgroup.WithContext(ctx)
	if h.metrics != "" {
		scraped, err := listen("--metrics", h.metrics)
		if err != nil {
			return err
		}
		access += fmt.Sprintf(", and http://%s/metrics", scraped.Addr())
		servers.Go(func() error { return runtime.ServeMetrics(ctx, scraped) })
	}
	warn(fmt.Sprintf("serving http://%s/mcp %s", listener.Addr(), access))
	servers.Go(func() error { return runtime.ServeStreamable(ctx, listener, token) })
	return servers.Wait()
}

// afterDrain returns a context that SIGTERM ends only once the runtime has drained. Another signal, or a second one, ends it at once.
func (h *httpFlags) afterDrain(signalled context.Context, runtime *server.Runtime) (context.Context, context.CancelFunc) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	ctx, stop := context.WithCancel(context.WithoutCancel(signalled))
	if signalled.Err() != nil {
		stop()
	}
	go func() {
		defer stop()
		if <-signals != syscall.SIGTERM {
			return
		}
		go func() {
			<-signals
			stop()
		}()
		patience, cancel := context.WithTimeout(ctx, h.drain)
		defer cancel()
		if runtime.Drain(patience, h.drainSandboxes); errors.Is(patience.Err(), context.DeadlineExceeded) && h.drain > 0 {
			warn(fmt.Sprintf("still in use %s after SIGTERM, so what runs is ended; --drain gives it longer", h.drain))
		}
	}()
	return ctx, stop
}
