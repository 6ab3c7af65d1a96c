// The quick suite's build. It imports little, so that a cold build takes seconds.
package main

import (
	"math/bits"
	"strconv"
)

func main() {
	total := 0
	for n := uint(0); n < 1<<16; n++ {
		total += bits.OnesCount(n)
	}
	println("bits set:", strconv.Itoa(total))
}
