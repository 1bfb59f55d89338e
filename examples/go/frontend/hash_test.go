package main

import (
	"slices"
	"testing"
)

// The vectors are those of docs/reference/routing/kv-events.md.
func TestSequenceHashes(t *testing.T) {
	counting := []uint32{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13}
	for _, vector := range []struct {
		tokens    []uint32
		blockSize int
		salt      string
		want      []uint64
	}{
		{counting, 4, "", []uint64{14643705804678351452, 4945711292740353085, 12583592247330656132}},
		{counting[:12], 4, "tenant-a", []uint64{4496801001785708469, 16908765370747683249, 12786661511298983231}},
		{[]uint32{4294967295, 0, 151643, 65536}, 2, "café", []uint64{11551629401605899700, 6150291404431261222}},
		{counting[:3], 4, "", nil},
	} {
		if got := sequenceHashes(vector.tokens, vector.blockSize, vector.salt); !slices.Equal(got, vector.want) {
			t.Errorf("%+v: got %v", vector, got)
		}
	}
}
