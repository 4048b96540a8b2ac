kind: prompt
name: &n a
model: {id: *n, provider: echo}
