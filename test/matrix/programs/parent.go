// Runs its argument, and ends as that did. It needs no C library.
package main

import (
	"os"
	"os/exec"
)

func main() {
	child := exec.Command(os.Args[1])
	child.Stdout, child.Stderr = os.Stdout, os.Stderr
	child.Run()
	os.Exit(child.ProcessState.ExitCode())
}
