package testtools

import (
	"flag"
	"log"
	"strconv"
	"testing"
)

// RunSeeded is the TestMain of a package whose property tests each try that many cases.
// It fixes their seed. Pass -rapid.seed=0 for a random one.
func RunSeeded(m *testing.M, checks int) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": strconv.Itoa(checks), "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}
