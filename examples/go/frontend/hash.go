package main

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"
)

const baseSeed = 1337

// sequenceHashes names each full block of a prompt, as docs/reference/routing/kv-events.md specifies.
func sequenceHashes(tokens []uint32, blockSize int, salt string) []uint64 {
	seed := uint64(baseSeed)
	if salt != "" {
		seed = xxh3.HashStringSeed(salt, baseSeed)
	}
	var hashes []uint64
	for ; len(tokens) >= blockSize; tokens = tokens[blockSize:] {
		var block []byte
		for _, token := range tokens[:blockSize] {
			block = binary.LittleEndian.AppendUint32(block, token)
		}
		hash := xxh3.HashSeed(block, seed)
		if len(hashes) > 0 {
			parent := binary.LittleEndian.AppendUint64(nil, hashes[len(hashes)-1])
			hash = xxh3.HashSeed(binary.LittleEndian.AppendUint64(parent, hash), baseSeed)
		}
		hashes = append(hashes, hash)
	}
	return hashes
}
