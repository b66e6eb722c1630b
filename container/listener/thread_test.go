package listener

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIsDifferentCall(t *testing.T) {
	caller := &thread{number: 257, args: [6]uint64{1, 2, 3, 4, 5, 0xffffffffffffff9c}}
	for current, expected := range map[string]bool{
		"":                 false,
		"running\n":        false,
		"-1 0x7ffd 0x40\n": true,
		"257 0x1 0x2 0x3 0x4 0x5 0xffffffffffffff9c 0x7ffd 0x40\n": false,
		"257 0x1 0x9 0x3 0x4 0x5 0xffffffffffffff9c 0x7ffd 0x40\n": true,
		"0 0x1 0x2 0x3 0x4 0x5 0xffffffffffffff9c 0x7ffd 0x40\n":   true,
	} {
		assert.Equal(t, expected, caller.isDifferentCall(current), current)
	}
}

func TestThreadTableIsBounded(t *testing.T) {
	table := threadTable{}
	first := table.add(&notification{tid: 1})
	for tid := range uint32(2 * maxTrackedThreads) {
		table.add(&notification{tid: tid + 2})
	}
	assert.LessOrEqual(t, len(table), maxTrackedThreads)
	assert.False(t, first.completed.Load(), "eviction does not prove completion")
}
