# Sourced by every script here.
source "$(dirname "$0")/../steps.sh"
TEST=test
paper_arms="baseline rdrop rdrop-ccl cipherdaug cipherdaug-ccl"
arms=$(echo baseline {rdrop,cipherdaug}{,-ccl,-linear,-length,-nll} staged best)
