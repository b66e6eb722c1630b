package main

import (
	"fmt"
	"slices"
	"time"
)

const (
	// turn is how long a contender keeps the machine, so that a slow one does
	// not leave every sample of a fast one with cold caches.
	turn        = 20 * time.Millisecond
	leastRounds = 7
)

// A contender is one way to do a row's work. A nil one is a missing peer.
type contender struct {
	Name   string
	Sample func() time.Duration
	Median time.Duration // set by Compare

	samples []time.Duration
}

// timed is a contender all of whose work counts.
func timed(name string, work func()) *contender {
	return &contender{Name: name, Sample: func() time.Duration {
		started := time.Now()
		work()
		return time.Since(started)
	}}
}

// Compare samples contenders in turns, and prints each median with its ratio to the first.
func (b *bench) Compare(title string, contenders ...*contender) {
	contenders = slices.DeleteFunc(slices.Clone(contenders), func(c *contender) bool { return c == nil })
	for _, c := range contenders {
		c.Sample() // warms up
		c.samples = nil
	}
	for round, started := 0, time.Now(); round < leastRounds || time.Since(started) < b.budget; round++ {
		for i := range contenders {
			c := contenders[(i+round)%len(contenders)]
			for began := time.Now(); time.Since(began) < turn; {
				c.samples = append(c.samples, c.Sample())
			}
		}
	}
	fmt.Printf("\n%s\n", title)
	for _, c := range contenders {
		slices.Sort(c.samples)
		c.Median = c.samples[len(c.samples)/2]
		fmt.Printf("  %-40s %11.4f ms %8.2f×  (%d samples)\n", c.Name, c.Median.Seconds()*1000, float64(c.Median)/float64(contenders[0].Median), len(c.samples))
	}
}

// Target judges the ratio of two compared contenders.
func (b *bench) Target(ours, peer *contender, must, aim float64) {
	if peer == nil {
		fmt.Printf("  => %s: not judged, since its peer is missing\n", ours.Name)
		return
	}
	b.Judge(ours.Name+" / "+peer.Name, float64(ours.Median)/float64(peer.Median), "×", must, aim)
}

// Judge prints a figure, of which less is better, against its targets.
func (b *bench) Judge(what string, figure float64, unit string, must, aim float64) {
	verdict := "met"
	switch {
	case figure <= aim:
		verdict = "aim met"
	case figure > must:
		verdict, b.missed = "MISSED", true
	}
	fmt.Printf("  => %s: %.2f%s (must %g, aim %g): %s\n", what, figure, unit, must, aim, verdict)
}
