"""What adaptation, depth and complementary dropout each add. See docs/results.md."""
